"""Stops a stage at a chosen step, as the death of its runner would."""

from dataclasses import dataclass

from fixtures.made_up import Unwatched


class Stopped(BaseException):
    pass


@dataclass
class StopsAt(Unwatched):
    doing: str

    def step(self, doing, done, total):
        if doing.startswith(self.doing):
            raise Stopped

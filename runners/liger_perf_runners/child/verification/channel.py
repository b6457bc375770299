"""The line between the two processes: a socket for short messages, and shared memory for tensors."""

import math
import mmap
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import torch
from pydantic import ValidationError

from liger_perf_runners.isolation.linux import unshrinkable_memory
from liger_perf_workflows.lab.experiments import Cause
from liger_perf_workflows.record import Record

R = TypeVar("R", bound=Record)

_WINDOW_BYTES = 2**27
_MOST_MESSAGE_BYTES = 2**17
_ENDED = b"!"


class VariantLost(Exception):
    """Its message completes "the process …"."""

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class _Turn(Record):
    """The window is now the other side's."""


class Channel:
    def __init__(self, line: socket.socket, window: mmap.mmap) -> None:
        self._line, self._memory = line, window
        self._window: torch.Tensor | None = None

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        file = unshrinkable_memory("window", _WINDOW_BYTES)
        window = mmap.mmap(file, _WINDOW_BYTES)
        os.close(file)
        first, second = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return cls(first, window), cls(second, window)

    def close(self) -> None:
        self._line.close()

    def wait_at_most(self, seconds: float) -> None:
        self._line.settimeout(seconds)

    def report_end(self, how: str) -> None:
        with suppress(OSError):
            self._line.send(_ENDED + how.encode())
            # Closing with messages unread would reset the line, and this one would be lost.
            while self._line.recv(_MOST_MESSAGE_BYTES):
                pass

    def send(self, message: Record) -> None:
        # The next `receive` says why.
        with suppress(OSError):
            self._line.send(message.model_dump_json().encode())

    def receive(self, kind: type[R]) -> R:
        try:
            message = self._line.recv(_MOST_MESSAGE_BYTES)
            if message.startswith(_ENDED) or not message:
                raise VariantLost(message[1:].decode(errors="replace")[:600] or "ended")
            return kind.model_validate_json(message)
        except TimeoutError:
            raise VariantLost(f"did not answer within {self._line.gettimeout():g} s", Cause.SILENT) from None
        except (OSError, ValidationError):
            raise VariantLost("sent an answer that can't be read") from None

    def send_tensor(self, tensor: torch.Tensor) -> None:
        for piece, window in self._pieces(tensor.contiguous()):
            window.copy_(piece)
            self.send(_Turn())
            self.receive(_Turn)

    def receive_into(self, tensor: torch.Tensor) -> torch.Tensor:
        for piece, window in self._pieces(tensor):
            self.receive(_Turn)
            piece.copy_(window)
            self.send(_Turn())
        return tensor

    def _pieces(self, tensor: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        if self._window is None:
            self._window = torch.frombuffer(self._memory, dtype=torch.uint8)
            if tensor.is_cuda:
                # Pinned, it is copied about ten times as fast.
                torch.cuda.cudart().cudaHostRegister(self._window.data_ptr(), _WINDOW_BYTES, 0)
        raw = tensor.as_strided([math.prod(tensor.shape)], [1]).view(torch.uint8)
        for piece in raw.split(_WINDOW_BYTES) if len(raw) else ():
            yield piece, self._window[: len(piece)]

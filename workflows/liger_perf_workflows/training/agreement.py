"""Whether a patched model gives the plain one's outputs and gradients."""

import math
from statistics import median

from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.lab.model_experiments import Observation, ObserveModel, Sketch
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.training.patched_runs import run_after_the_original
from liger_perf_workflows.training.setup import does_not_fit, with_layers

LOSS = "the loss"
# A patched model may be this many times as far from fp32 as the plain one is in the same dtype.
_ALLOWED = 4
# Any tensor may be this far off: of a tiny model, and of a real one, whose routers may break a tie another way.
TINY_FLOOR, REAL_FLOOR = 2e-4, 2e-2
_LOSS_FLOORS = {"float32": 2e-5, "float16": 5e-4, "bfloat16": 2e-3}
# A gradient that is truly zero is all noise, so it is measured against this share of a typical one.
_NEGLIGIBLE = 1e-2


class Distance(Record):
    subject: str
    # From the reference, relative to its size.
    patched: float
    plain: float
    bound: float

    @property
    def excess(self) -> float:
        return self.patched / self.bound if math.isfinite(self.patched) else math.inf

    @property
    def in_words(self) -> str:
        return f"{_share(self.patched)}, where {_share(self.bound)} is allowed"


class Agreement(Record):
    # Empty if they agree.
    fault: str
    tensors: int
    # The one that comes nearest to its bound.
    worst: Distance | None
    losses: tuple[float | None, float | None]
    # Of what was compared, which is less than the step where its fp32 copy doesn't fit.
    label: str


def agreement_of(
    training: Training, reference: Observation, plain: Observation, patched: Observation, floor: float
) -> Agreement:
    shared = [name for name, its in reference.sketches.items() if len(patched.sketches.get(name, ())) == len(its)]
    worst = max(_distances(shared, reference, plain, patched, training, floor), key=lambda d: d.excess, default=None)
    fault = ""
    if patched.failure:
        fault = f"It raises {patched.failure}"
    elif lacking := [name for name in reference.sketches if name not in shared]:
        fault = f"It doesn't give {lacking[0]}."
    elif extra := [name for name, its in patched.sketches.items() if name not in shared and any(its)]:
        fault = f"It gives {extra[0]}, which the plain model doesn't."
    elif worst and worst.excess > 1:
        fault = f"It gets {worst.subject} wrong by {worst.in_words}."
    losses = plain.loss, patched.loss
    return Agreement(fault=fault, tensors=len(shared), worst=worst, losses=losses, label=training.label)


def check_step(lab: Lab, training: Training, patch: Patch | None = None) -> Agreement:
    """Liger's loss and gradients on the step's own batch."""
    asked, observed = ObserveModel(training=training, liger=False), list[Observation]()
    ways: list[dict[str, object]] = [{"widened": True}, {}, {"liger": True, "patch": patch}]
    for way in ways[training.dtype == "float32" :]:
        observed.append(found := run_after_the_original(lab, asked.model_copy(update=way)).trials[0])
        if found.out_of_memory:
            return check_step(lab, _lighter(lab, training), patch)
        if found.failure and not way.get("liger"):
            raise Refusal(f"`{training.model.name}` fails without Liger too. {found.failure}")
    if not all(math.isfinite(each) for its in observed[-2].sketches.values() for each in its):
        raise Refusal(f"Without Liger too, the gradients overflow in {training.dtype}. Try `dtype=bfloat16`.")
    floor = TINY_FLOOR if lab.machine().simulated else REAL_FLOOR
    return agreement_of(training, observed[0], observed[-2], observed[-1], floor)


def _lighter(lab: Lab, training: Training) -> Training:
    """The same sums, with less memory for as long as that can be had."""
    if not training.checkpointing:
        return training.model_copy(update={"checkpointing": True})
    if training.model.layers > 2:
        return training.model_copy(update={"model": with_layers(lab, training.model, training.model.layers // 2)})
    if training.tokens > 2:
        half = {"batch_size": 1} if training.batch_size > 1 else {"seq_len": max(training.seq_len // 4, 2)}
        return training.model_copy(update=half)
    raise does_not_fit(training)


def _distances(
    names: list[str], reference: Observation, plain: Observation, patched: Observation, training: Training, floor: float
) -> list[Distance]:
    if not names:
        return []
    least = max(_NEGLIGIBLE * median(math.hypot(*reference.sketches[name]) for name in names), 1e-30)

    def distance(name: str, sketch: Sketch) -> float:
        return math.dist(sketch, reference.sketches[name]) / max(math.hypot(*reference.sketches[name]), least)

    plains = {name: distance(name, plain.sketches[name]) for name in names}
    # One tensor's error can be small by luck.
    usual = max(_ALLOWED * median(plains.values()), floor)
    return [
        Distance(
            subject=name,
            patched=distance(name, patched.sketches[name]),
            plain=plains[name],
            bound=max(_ALLOWED * plains[name], _LOSS_FLOORS[training.dtype] if name == LOSS else usual),
        )
        for name in names
    ]


def _share(distance: float) -> str:
    if distance < 1e-6:
        return "under 0.0001%"
    return f"{100 * distance:.2g}%" if distance < 0.1 else f"{distance:.0%}"

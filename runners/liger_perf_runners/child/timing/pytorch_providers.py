"""What the op is up against in plain PyTorch or Hugging Face."""

from collections.abc import Callable
from functools import partial

import torch

from liger_perf_runners.child.ops.calls import Call, Contender, Inputs, Op
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.pytorch_ops import required_op
from liger_perf_runners.child.recording.script_plans import ScriptPlan, plans_of
from liger_perf_runners.child.toolchain import torch_internals
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.record import Refusal

Wrapper = Callable[[Op], Op]
COMPILED_PYTORCH = "compiled"


class PytorchProviders:
    def __init__(self, experiment: Measure, task: ChildTask, original: Version) -> None:
        self._experiment = experiment
        self._task = task
        self._original = original
        torch_internals.keep_recompiling()
        self._plans: dict[str | None, ScriptPlan] = {}
        # Why the last call of `contenders` left one out.
        self.failures: dict[str, str] = {}

    def contenders(self, inputs: Inputs) -> dict[str, Contender]:
        pytorch = self._experiment.pytorch
        wrappers: dict[str, Wrapper] = {"pytorch": lambda op: op} if pytorch else {}
        if wrappers and self._experiment.compiled_pytorch:
            wrappers[COMPILED_PYTORCH] = partial(torch.compile, dynamic=False)
        make = partial(self._defined, pytorch) if pytorch and pytorch.functions else self._scripted
        contenders, self.failures = {}, {}
        for name, wrap in wrappers.items():
            try:
                (contender := make(inputs, wrap))().run()
                contenders[name] = contender
            except Exception as error:
                # PyTorch's time is context: without it, the comparison with the original still stands.
                print(f"No {name} for {inputs.case.label}: {error!r}")
                self.failures[name] = describe(error)
        return contenders

    def scripted_liger(self, inputs: Inputs) -> Contender:
        """Liger as the script calls it, on values drawn as PyTorch's were. Good for one call: it may spoil them."""
        return self._scripted(inputs, lambda op: op, liger=True)

    def _defined(self, pytorch: PytorchVersion, inputs: Inputs, wrap: Wrapper) -> Contender:
        op = wrap(required_op(pytorch, inputs.case))
        return lambda: inputs.call_of(op)

    def _scripted(self, inputs: Inputs, wrap: Wrapper, liger: bool = False) -> Contender:
        if (point := inputs.case.point) is None:
            raise Refusal("Liger's script, which supplies the PyTorch version, has no such shape.")
        self._original.activate()
        if point.model not in self._plans:
            plans = plans_of(self._task, self._original, self._experiment.kernel, point.model)
            self._plans[point.model] = next((each for each in plans if point.provider in each.providers), plans[0])
        plan = self._plans[point.model]
        provider = (point.provider or plan.liger_providers[0]) if liger else plan.pytorch_provider
        forward = wrap(plan.forward_of(point.x, provider, self._task))
        if liger:
            return lambda: Call(forward, [], [each.clone() for each in inputs.upstream], leaves=[])
        (first := Call(forward, [], [], leaves=[])).forward()
        outputs = [output for output in first.outputs if output.requires_grad]
        if [each.numel() for each in outputs] != [each.numel() for each in inputs.upstream]:
            raise Refusal("The benchmark script's PyTorch version doesn't return the same outputs as the op.")
        pairs = zip(inputs.upstream, outputs, strict=True)
        upstream = [gradient.to(output.dtype).reshape(output.shape) for gradient, output in pairs]
        # The script keeps its own inputs. Copies of the op's stand for them in the peak, as they do in Liger's.
        return lambda: Call(
            lambda *_: forward(), inputs.call_of(forward).args, [each.clone() for each in upstream], leaves=[]
        )

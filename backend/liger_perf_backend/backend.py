"""`torch.compile(model, backend="liger_perf")`: puts kernels where they win, and hands the graph to Inductor."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from liger_perf_backend.choosing import Decision, Goal, decide
from liger_perf_backend.loading import definition_of, function_of
from liger_perf_backend.matching import Finder, Match
from liger_perf_backend.operators import operator_for
from liger_perf_backend.passes import IGNORED_LABEL
from liger_perf_backend.regions import Region, is_transformed, value_of, writes_in_place
from liger_perf_backend.registry import ROWS, Contents, Entry, Layout, Registry

_log = logging.getLogger("liger_perf")


def liger_perf(
    module: GraphModule, inputs: Sequence[Any], options: dict[str, Any] | None = None, mode: str | None = None
) -> Any:
    options = dict(options or {})
    if mode not in (None, "default"):
        raise ValueError(f"liger_perf takes no mode={mode!r}. Give Inductor's own settings in `options`.")
    if (goal := options.pop("goal", Goal.SPEED)) not in list(Goal):
        raise ValueError(f"liger_perf's goal is 'speed' or 'memory', not {goal!r}.")
    folder, say = options.pop("registry", None), print if options.pop("explain", False) else _log.info
    if folder and not Path(folder).expanduser().is_dir():
        raise ValueError(f"liger_perf's registry {str(folder)!r} is no folder.")
    contents = (Registry(Path(folder).expanduser()) if folder else Registry()).read()
    for line in replace_in(module, contents, Goal(goal)):
        say(f"liger_perf: {line}")
    # PyTorch's manual on custom backends names this function.
    then: Any = torch._dynamo.lookup_backend(options.pop("then", "inductor"))  # noqa: TID251
    return then(module, inputs, **{"config_patches": options} if options else {})


def replace_in(module: GraphModule, contents: Contents, goal: Goal) -> list[str]:
    """Says what it found, what it chose and why."""
    lines, unmeasured, entries = Counter[str](), set[str](), _usable(contents)
    for problem in contents.problems:
        _log.warning("liger_perf: %s", problem)
    graphs = [each for each in module.modules() if isinstance(each, GraphModule)]
    if any(is_transformed(each.graph) for each in graphs):
        return ["the graph uses `torch.func` or forward-mode gradients, and is left alone."]
    finder = Finder(entries)
    for graph in graphs:
        chosen, told = [], set[tuple[torch.fx.Node, str]]()
        for whole, matches, take in finder.sites_in(graph.graph):
            decisions = [decide(each, each.region_in(whole), contents.measurements, goal) for each in matches]
            decisions.sort(key=lambda each: (-len(each.match.nodes), each.rank))
            winners = (each for each in decisions if each.measurement)
            best = next((each for each in winners if _loads(function_of, each.match.entry)), None)
            # An op that is left alone is found again without its last cast.
            if best or (whole.root, decisions[0].match.entry.kernel) not in told:
                lines.update([_in_words(best or decisions[0], best is not None)])
                told.update((node, each.entry.kernel) for each in matches for node in each.region_in(whole).nodes)
            unmeasured.update(each.match.shape.words_for(each.match.entry) for each in decisions if each.is_unmeasured)
            if best and best.measurement:
                take(best.match)
                chosen.append((best.match, best.match.region_in(whole), best.measurement.layout))
        # From the last back, so that no region's input has been replaced before it is read.
        written_later = _before_a_write(graph.graph)
        for match, region, layout in chosen:
            _replace(graph, match, region, layout, region.root in written_later)
        graph.recompile()
    found = [f"{count} × {line}" for line, count in lines.items()]
    commands = [f"to time a call: liger-perf registry measure {each}" for each in sorted(unmeasured)]
    return found + commands or [f"none of the registry's {len(entries)} ops is here."]


def call_of(entry: Entry, layout: Layout) -> Callable[..., torch.Tensor]:
    """The kernel, for tensors with any leading axes. It casts them to `dtypes`."""
    operator = operator_for(entry, layout)

    def kernel(
        tensors: Sequence[torch.Tensor], numbers: Sequence[float], dtypes: Sequence[str], axes: int
    ) -> torch.Tensor:
        flat = [
            (its.flatten(0, its.dim() - len(own)) if ROWS in own else its).to(getattr(torch, dtype))
            for its, own, dtype in zip(tensors, entry.tensors.values(), dtypes, strict=True)
        ]
        output, leading = operator(flat, list(numbers))[0], tensors[0].shape[:-1]
        if layout.is_nan_without_labels:
            labels = flat[list(entry.tensors).index(entry.integers[0])]
            output = output.masked_fill((labels == IGNORED_LABEL).all(), torch.nan)
        return output.reshape(() if not axes else leading if axes == len(leading) else (*leading, -1))

    return kernel


def _with_copies(kernel: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """It may save a tensor that the model's own code doesn't, and writes to later. Inductor drops needless copies."""

    def kernel_on_copies(tensors: Sequence[torch.Tensor], *others: Any) -> torch.Tensor:
        return kernel([each.clone() for each in tensors], *others).clone()

    return kernel_on_copies


def _before_a_write(graph: torch.fx.Graph) -> set[torch.fx.Node]:
    return set(dropwhile(lambda each: not writes_in_place(each), reversed(graph.nodes)))


def _replace(graph: GraphModule, match: Match, region: Region, layout: Layout, needs_copies: bool) -> None:
    kernel = call_of(match.entry, layout)
    tensors = [region.leaves[each] for each in match.leaves]
    numbers = [region.inputs[each[0]] if isinstance(each, list) else each for each in match.numbers]
    with graph.graph.inserting_after(region.root):
        arguments = (tensors, numbers, match.shape.dtypes, value_of(region.root).dim())
        new = graph.graph.call_function(_with_copies(kernel) if needs_copies else kernel, arguments)
    new.meta = dict(region.root.meta)
    region.root.replace_all_uses_with(new)
    for node in reversed(region.nodes):
        graph.graph.erase_node(node)


def _usable(contents: Contents) -> list[Entry]:
    return [each for each in contents.entries.values() if _loads(definition_of, each)]


def _loads(load: Callable[[Entry], object], entry: Entry) -> bool:
    try:
        load(entry)
    except Exception as error:
        _log.warning("liger_perf: `%s` is left out, since it can't be imported here: %r", entry.name, error)
        return False
    return True


def _in_words(decision: Decision, is_used: bool) -> str:
    match = decision.match
    choice = f"uses {match.entry.name}" if is_used else f"keeps Inductor over {match.entry.name}"
    return f"{match.entry.kernel} at {match.shape.label}: {choice}: {decision.reason}."

"""Trains unpatched models under the backend `liger_perf`, beside plain torch.compile.

    python -m benchmarks.backend [--workspaces FOLDER] [--jobs N] [NAME ...]

A name is a goal and a model, such as `speed-encoder`, or `choice-MODEL` for the time that choosing takes.
The registry gets Liger's kernels, the winners that results/speedups has, and two kernels from `create`; then the calls
that the backend asks for are measured. With `--workspaces`, all that is kept for the next run. `--device cpu` only
finds and checks the calls, in tiny models.
"""

import math
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks import common, steps
from benchmarks.compiled_steps import Backend, checked, compile_both, timed
from benchmarks.models import encoder
from benchmarks.shared_gpu import take_turns
from benchmarks.speedup_runs import RUNS
from liger_perf_backend.choosing import device_name, toolchain
from liger_perf_backend.registry import Registry
from liger_perf_runners.child.models.building import build, tokens_for
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.job import with_its_file
from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.options.model_requests import parse_step
from liger_perf_workflows.training.setup import any_training_for

MODELS = {name: steps.STEPS[name] for name in ("llama_1b", "qwen3_0_6b", "llama_8b")}
# Liger doesn't patch it.
MODELS["cohere2"] = "cohere2 num_layers=4 batch_size=2"
# The least speed-up, and the most memory above the weights and the optimizer's state, against plain torch.compile.
TARGETS = {f"speed-{name}": (1 / 1.01, None) for name in MODELS}
TARGETS |= {"speed-encoder": (1.1, None), "memory-qwen3_0_6b": (1 / 1.05, 0.9)}
NAMES = [*TARGETS, *(f"choice-{name}" for name in (*MODELS, "encoder"))]
WINNERS = ("rms_norm_1024", "layer_norm", "fused_linear_cross_entropy", "fused_linear_cross_entropy_1024")
LIGERS = {"swiglu", *(RUNS[each].kernel for each in WINNERS)}
CREATED = ("head_norm", "gated_head_norm")
# Against plain torch.compile's own distance from eager PyTorch. A loss is one number, which may be near by luck.
MOST_OFF, ONE_ROUNDING, MOST_SECONDS_TO_CHOOSE = 1.1, 2**-10, 2
# What a model needs while it is compiled.
_GIGABYTES = {"llama_1b": 20, "qwen3_0_6b": 16, "llama_8b": 38, "cohere2": 32, "encoder": 20}
_GIGABYTES_IN_EAGER = 33


def liger_perf(*words, liger: Path, device: str) -> None:
    command = [sys.executable, "-m", "benchmarks.shared_gpu", *words, "--repo", liger, "--device", device]
    subprocess.run(command, cwd=common.ROOT, env=os.environ | {"ANTHROPIC_API_KEY": ""}, check=words[1] != "measure")


def take_in(name: str, liger: Path, device: str, folder: Path) -> None:
    """One of Liger's kernels, a run's winner, or a kernel that is created."""
    if name in CREATED and all(each.kernel != name for each in Registry().read().entries.values()):
        words = [f"from=benchmarks/ops/{name}.py", "--workspace", folder, "--yes", *["--resume"] * folder.is_dir()]
        liger_perf("create", name, *words, liger=liger, device=device)
    if name in LIGERS:
        liger_perf("registry", "add", name, liger=liger, device=device)
    if name in WINNERS and (patch := common.RESULTS / "speedups" / name / "winner.patch").is_file():
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(liger, Path(scratch) / name)
            subprocess.run(["git", "apply", patch], cwd=copy, check=True)
            liger_perf("registry", "add", RUNS[name].kernel, liger=copy, device=device)


def beside_others(gigabytes: int, device: str) -> AbstractContextManager:
    whole = torch.cuda.get_device_properties(0).total_memory if device == "cuda" else math.inf
    return take_turns().together(min(gigabytes * 2**30 / whole, 1))


def model_and_loss(training: Training | None, device: str):
    if training:
        tokens = tokens_for(model := build(training, device), training.batch_size, training.seq_len)
        return model, lambda: model(input_ids=tokens, labels=tokens).loss
    torch.manual_seed(0)
    batch, dtype = (encoder.BATCH, torch.bfloat16) if device == "cuda" else (1, torch.float32)
    model, items = (
        encoder.Encoder().to(device, dtype),
        torch.randint(encoder.ITEMS, (batch, encoder.LENGTH + 1)).to(device),
    )
    return model, lambda: model(items)


def chosen(training: Training | None, device: str) -> dict:
    """For the goal of memory, which loads the most kernels. Nothing is compiled after the choice."""
    with beside_others(_GIGABYTES_IN_EAGER, device):
        torch.compile(model_and_loss(training, device)[1], backend=(backend := Backend({"goal": "memory"}, "eager")))()
        torch.cuda.empty_cache()
    seconds = round(backend.seconds_to_choose, 2)
    return {"seconds_to_choose": seconds, "said": backend.said, "holds": seconds < MOST_SECONDS_TO_CHOOSE}


def unmeasured_calls(choice: dict) -> set[str]:
    return {words for line in choice["said"] if (words := line.partition("liger-perf registry measure ")[2])}


def compared(name: str, training: Training | None, device: str, goal: str) -> dict:
    with beside_others(_GIGABYTES[name], device):
        model, loss_of = model_and_loss(training, device)
        versions, row = compile_both(model, loss_of, {"goal": goal})
    # Eager PyTorch needs far more memory than a compiled step.
    with take_turns().alone():
        row = checked(model, loss_of, versions, row)
        row = timed(model, versions, row) if device == "cuda" else row
        # Before the next one's turn.
        model.to("meta")
        torch.cuda.empty_cache()
    return row


def in_a_new_process(function, *arguments):
    """It then ends, and so leaves the GPU's memory to `registry measure`."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def holds(row: dict, least_speedup: float, most_memory: float | None) -> bool:
    plain, ours = row["plain"], row["ours"]
    is_right = ours["gradients_off"] <= MOST_OFF * plain["gradients_off"] and ours["graphs"] == plain["graphs"]
    is_right &= ours["loss_off"] <= max(plain["loss_off"], ONE_ROUNDING)
    if "speedup" not in row:
        return is_right
    # Without its timings, the backend would be plain torch.compile.
    has_timings = not any("registry measure" in each for each in ours["said"])
    is_lean = not most_memory or ours["above_state_gb"] <= most_memory * plain["above_state_gb"]
    return is_right and has_timings and is_lean and row["speedup"][1] >= least_speedup


def training_of(model: str, liger: Path, device: str) -> Training | None:
    if model not in MODELS:
        return None
    with open_lab(liger, model, device) as lab:
        return any_training_for(lab, with_its_file(parse_step(MODELS[model].split(), {})))


def described(row: dict, training: Training | None, device: str) -> dict:
    return row | {
        "step": training.label if training else "the encoder",
        "registry": {each.name: each.origin for each in Registry().read().entries.values()},
        "gpu": device_name(torch.device(device)),
        "toolchain": toolchain(),
    }


def main() -> int:
    parser = common.with_jobs(common.parser(__doc__, f"Of {', '.join(NAMES)}"))
    arguments = parser.parse_args()
    common.refuse_unknown(parser, arguments.names, NAMES)
    results, liger = common.Results(arguments.out / f"backend_{arguments.device}.json"), common.checkout(arguments)
    device, models = arguments.device, {name: name.partition("-")[2] for name in arguments.names or NAMES}
    take_turns()
    trainings = {model: training_of(model, liger, device) for model in set(models.values())}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        folder = (arguments.workspaces or Path(scratch)).absolute()
        os.environ["LIGER_PERF_REGISTRY"] = str(folder / "registry")
        list(pool.map(lambda name: take_in(name, liger, device, folder / name), {*CREATED, *LIGERS, *WINNERS}))
        choices = pool.map(lambda its: in_a_new_process(chosen, its, device), trainings.values())
        first = dict(zip(trainings, choices, strict=True))
        calls = set().union(*map(unmeasured_calls, first.values()))
        list(pool.map(lambda its: liger_perf("registry", "measure", *its.split(), liger=liger, device=device), calls))

        def add_row(name: str) -> None:
            goal, training = name.partition("-")[0], trainings[model := models[name]]
            if goal == "choice":
                # A kernel is only loaded once it has been measured.
                row = in_a_new_process(chosen, training, device) if unmeasured_calls(first[model]) else first[model]
            else:
                row = in_a_new_process(compared, model, training, device, goal)
                row["holds"] = holds(row, *TARGETS[name])
            results.add(name, described(row, training, device))

        list(pool.map(add_row, models))
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())

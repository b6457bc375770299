"""`liger-perf`: the same jobs as the bot's, in a terminal."""

import io
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from liger_perf_runners.remote.run_job import run_job
from liger_perf_runners.terminal import candidates, job, kernels, registry, regressions, verify
from liger_perf_runners.terminal.job import Flags
from liger_perf_runners.terminal.regressions import Place
from liger_perf_runners.terminal.screen import Terminal
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.compare.request import parse_compare
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.options.parsing import kernel_name, parse_request
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.requests import parse_bench, parse_bisect, parse_check, parse_watched_steps
from liger_perf_workflows.request import Device
from liger_perf_workflows.text import markdown
from liger_perf_workflows.workflow import Workflow

COULD_NOT_RUN = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

# The job's own options are read by the same parser as a comment's.
_WITH_JOB_OPTIONS = {"ignore_unknown_options": True}
_OPTIONS_HELP = (
    "As in a comment: goal=speed|memory|balanced, scope=forward|backward|general, model=NAME, sizes such as "
    'rows=2048 hidden_size=4096 dtype=bfloat16, gpu=ampere|hopper|blackwell, variants=N, target="…", '
    "memory=+N%, only=sweeps|rewrites|generator|claude, auto."
)
_VARIANT_HELP = "Your own replacements for the kernel's file, or patches, to judge first."
Kernel = Annotated[str, typer.Argument(help="A file of src/liger_kernel/ops or chunked_loss, by name.")]
Words = Annotated[list[str] | None, typer.Argument(metavar="[JOB OPTIONS]", help=_OPTIONS_HELP, show_default=False)]
_SHAPE_HELP = "As in a comment: model=NAME, sizes such as rows=2048 hidden_size=4096 dtype=bfloat16, gpu=FAMILY."
ShapeWords = Annotated[list[str] | None, typer.Argument(metavar="[JOB OPTIONS]", help=_SHAPE_HELP, show_default=False)]
KernelWords = Annotated[
    list[str] | None, typer.Argument(metavar="[KERNEL]... [JOB OPTIONS]", help=_SHAPE_HELP, show_default=False)
]
Clone = Annotated[
    Path | None, typer.Option("--repo", help="A git clone of Liger. Default: the one around this folder.")
]
Repo = Annotated[
    Path | None, typer.Option(help="A Liger checkout. Default: the one around this folder, else the release.")
]
On = Annotated[Device, typer.Option("--device", case_sensitive=False, help="cpu is a dry run that times nothing.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and all else to standard error.")]
Folder = Annotated[Path | None, typer.Option("--workspace", help="Where to keep the job's files.")]


def _add_command(workflow: Workflow[Any]) -> None:
    words_help = _OPTIONS_HELP if workflow.request_type is SearchRequest else f"As in a comment. {workflow.options}"
    applies, takes_variants = workflow.may_change is not None, workflow.takes_variants

    @app.command(workflow.name, help=f"{workflow.summary}.", context_settings=_WITH_JOB_OPTIONS)
    def command(
        words: Annotated[
            list[str] | None, typer.Argument(metavar=workflow.usage, help=words_help, show_default=False)
        ] = None,
        repo: Repo = None,
        device: On = Device.CUDA,
        as_json: Json = False,
        workspace: Folder = None,
        yes: Annotated[bool, typer.Option("--yes", help="The same as auto: pass each checkpoint.")] = False,
        apply: Annotated[
            bool, typer.Option("--apply", help="Write the change into the checkout.", hidden=not applies)
        ] = False,
        variant: Annotated[
            list[Path] | None, typer.Option(metavar="FILE...", help=_VARIANT_HELP, hidden=not takes_variants)
        ] = None,
        resume: Annotated[bool, typer.Option("--resume", help="Go on with the job that is in the workspace.")] = False,
    ) -> None:
        def work(terminal: Terminal) -> tuple[int, dict[str, Any]]:
            # An option takes one value, so `--variant a.py b.py` leaves the second file among the words.
            more_files = [word for word in (words or [])[1:] if variant and _names_a_file(word)]
            request = workflow.parse([word for word in words or [] if word not in more_files], {})
            request = request.model_copy(update={"autonomous": request.autonomous or yes})
            files = [*(variant or []), *map(Path, more_files)]
            try:
                return job.run(workflow, request, terminal, Flags(repo, device, workspace, apply, resume, files))
            except KeyboardInterrupt:
                terminal.complain("Interrupted. Add `--resume` to go on from where it stopped.")
                raise

        _finish(work, as_json)


@app.command("verify", context_settings=_WITH_JOB_OPTIONS)
def verify_variant(
    kernel: Kernel,
    variant: Annotated[Path, typer.Option(help="A replacement for the kernel's file, or a patch.")],
    words: Words = None,
    repo: Repo = None,
    device: On = Device.CUDA,
    as_json: Json = False,
    case: Annotated[str | None, typer.Option(help="Run only this case, as a verdict names it.")] = None,
    sanitize: Annotated[bool, typer.Option("--sanitize", help="Also run compute-sanitizer. Needs a GPU.")] = False,
) -> None:
    """Judge a variant against the original. Exits with 0 if right, 1 if wrong, 2 if it could not judge."""

    def work(terminal: Terminal) -> tuple[int, dict[str, Any]]:
        if sanitize and (case or device is Device.CPU):
            raise Refusal("`--sanitize` needs a GPU and chooses its own cases: leave out `--device cpu` and `--case`.")
        return verify.run(parse_request(kernel, words or []), variant, terminal, repo, device, case, sanitize)

    _finish(work, as_json)


@app.command(context_settings=_WITH_JOB_OPTIONS)
def bench(
    base: Annotated[str, typer.Option(metavar="REF", help="The branch that the head would be merged into.")],
    words: KernelWords = None,
    head: Annotated[str, typer.Option(metavar="REF", help="The commit to judge.")] = "HEAD",
    repo: Clone = None,
    device: On = Device.CUDA,
    as_json: Json = False,
    workspace: Folder = None,
    force: Annotated[bool, typer.Option("--force", help="Measure a kernel even if only comments changed.")] = False,
    tests: Annotated[bool, typer.Option(help="Run Liger's test file for each kernel.")] = True,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A path or pattern that needs no judging.")
    ] = None,
) -> None:
    """Judge a commit against its merge base. Exits with 0 if fine or a fix, 1 if slower or wrong, 2 if in doubt."""

    def work(terminal: Terminal) -> tuple[int, dict[str, Any]]:
        request = parse_bench([*(words or []), *["force"] * force, *["no-tests"] * (not tests)], {})
        return regressions.bench(Place(terminal, repo, device, workspace), request, base, head, ignore or [])

    _finish(work, as_json)


@app.command(context_settings=_WITH_JOB_OPTIONS)
def bisect(
    kernel: Kernel,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="good=REF bad=REF [JOB OPTIONS]", help=_SHAPE_HELP, show_default=False)
    ] = None,
    repo: Clone = None,
    device: On = Device.CUDA,
    as_json: Json = False,
    workspace: Folder = None,
) -> None:
    """Find the commit that slowed a kernel. Exits with 0 if found, 1 if nothing is slower, 2 if it could not tell."""

    def work(terminal: Terminal) -> tuple[int, dict[str, Any]]:
        return regressions.bisect(Place(terminal, repo, device, workspace), parse_bisect([kernel, *(words or [])], {}))

    _finish(work, as_json)


@app.command(context_settings=_WITH_JOB_OPTIONS)
def check(
    state: Annotated[Path, typer.Option(metavar="FILE", help="What one check hands to the next. It is rewritten.")],
    words: KernelWords = None,
    head: Annotated[str, typer.Option(metavar="REF", help="The commit to check.")] = "HEAD",
    baseline: Annotated[str | None, typer.Option(metavar="REF", help="Pin it. Default: the first head.")] = None,
    accept: Annotated[list[str] | None, typer.Option(metavar="KERNEL", help="Accept its last checked level.")] = None,
    step: Annotated[
        list[str] | None, typer.Option(metavar='"MODEL [options]"', help="Watch this training step too.")
    ] = None,
    repo: Clone = None,
    device: On = Device.CUDA,
    as_json: Json = False,
    workspace: Folder = None,
    force: Annotated[bool, typer.Option("--force", help="Measure even if nothing has changed.")] = False,
) -> None:
    """Look for regressions since the last check. Exits with 0 if none, 1 while one is open, 2 if it could not tell."""

    def work(terminal: Terminal) -> tuple[int, dict[str, Any]]:
        place, request = Place(terminal, repo, device, workspace), parse_check(words or [], {})
        request = request.model_copy(update={"steps": list(map(job.with_its_file, parse_watched_steps(step or [])))})
        return regressions.check(place, request, state, head, baseline, list(map(kernel_name, accept or [])), force)

    _finish(work, as_json)


@app.command(context_settings=_WITH_JOB_OPTIONS)
def compare(
    kernel: Kernel,
    words: ShapeWords = None,
    repo: Repo = None,
    device: On = Device.CUDA,
    as_json: Json = False,
    workspace: Folder = None,
) -> None:
    """Put PyTorch, torch.compile and Liger's backends side by side, over --sweep-mode token_length|model_config."""

    def work(terminal: Terminal) -> tuple[int, dict[str, Any]]:
        return regressions.compare(
            Place(terminal, repo, device, workspace), parse_compare([kernel, *(words or [])], {})
        )

    _finish(work, as_json)


@app.command("candidates")
def list_candidates(kernel: Kernel, repo: Repo = None, device: On = Device.CUDA, as_json: Json = False) -> None:
    """List the source rewrites that apply to a kernel, as diffs. It needs no GPU, whatever --device says."""
    _finish(lambda terminal: candidates.run(kernel, terminal, repo), as_json)


@app.command("kernels")
def list_kernels(
    names: Annotated[list[str] | None, typer.Argument(help="Default: all.", show_default=False)] = None,
    repo: Repo = None,
    device: On = Device.CUDA,
    as_json: Json = False,
    try_them: Annotated[bool, typer.Option("--try", help="Also trace and verify one call of each.")] = False,
) -> None:
    """List the checkout's kernels, what can be done for each, and why not where it can't."""
    _finish(lambda terminal: kernels.run(names or [], terminal, repo, device, try_them), as_json)


_registry = typer.Typer(invoke_without_command=True, rich_markup_mode=None)
app.add_typer(_registry, name="registry")


@_registry.callback()
def list_registry(context: typer.Context, as_json: Json = False) -> None:
    """List the kernels that torch.compile's backend liger_perf chooses from, or change them."""
    if context.invoked_subcommand is None:
        _finish(registry.listing, as_json)


@_registry.command("list")
def list_entries(as_json: Json = False) -> None:
    """List the entries and their measurements. Exits with 1 if a file is damaged."""
    _finish(registry.listing, as_json)


@_registry.command("add")
def add_entries(
    names: Annotated[
        list[str] | None, typer.Argument(help="Default: all with a definition.", show_default=False)
    ] = None,
    repo: Repo = None,
    device: On = Device.CUDA,
    as_json: Json = False,
) -> None:
    """Take in kernels of a checkout, as they are there."""
    _finish(lambda terminal: registry.add(terminal, names or [], repo, device), as_json)


@_registry.command("measure", context_settings=_WITH_JOB_OPTIONS)
def measure_entries(
    words: Annotated[list[str], typer.Argument(metavar="MODEL [step's options] | KERNEL [rows= width= …]")],
    repo: Repo = None,
    device: On = Device.CUDA,
    as_json: Json = False,
) -> None:
    """Check and time the entries beside Inductor, at a model's calls or at one shape."""
    _finish(lambda terminal: registry.measure(terminal, words, repo, device), as_json)


@_registry.command("export")
def export_registry(file: Path, as_json: Json = False) -> None:
    """Write all of it into one file."""
    _finish(lambda terminal: registry.export(terminal, file), as_json)


@_registry.command("import")
def import_registry(
    file: Path, yes: Annotated[bool, typer.Option("--yes", help="Trust its code.")] = False, as_json: Json = False
) -> None:
    """Add what `export` wrote."""
    _finish(lambda terminal: registry.take_in(terminal, file, yes), as_json)


@_registry.command("remove")
def remove_entry(name: Annotated[str, typer.Argument(help="An entry, or a kernel.")], as_json: Json = False) -> None:
    """Delete entries, with their measurements."""
    _finish(lambda terminal: registry.remove(terminal, name), as_json)


@app.command("doctor")
def check_this_machine(device: On = Device.CUDA, as_json: Json = False) -> None:
    """Check that this machine can run jobs: the versions, the sandbox, the C compiler and the driver."""
    from liger_perf_runners.doctor import examine

    def work(terminal: Terminal) -> tuple[int, object]:
        findings = list(examine(device))
        terminal.show(markdown.block("\n".join(map(str, findings))))
        return int(any(each.fix for each in findings)), list(map(asdict, findings))

    _finish(work, as_json)


@app.command("run-job")
def run_for_the_bot() -> None:
    """Claim a stage from the bot and run it. A launcher starts this."""
    raise typer.Exit(run_job())


def _names_a_file(word: str) -> bool:
    return os.path.isfile(word) or word.endswith((".py", ".patch", ".diff"))  # noqa: PTH113 (never raises)


def _finish(work: Callable[[Terminal], tuple[int, object]], as_json: bool) -> None:
    # As an exception, so that child processes and scratch folders are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (each for each in (sys.stdout, sys.stderr) if isinstance(each, io.TextIOWrapper)):
        stream.reconfigure(errors="replace")
    terminal = Terminal(quiet_stdout=as_json)
    try:
        status, result = work(terminal)
    except (Refusal, OSError) as error:
        terminal.complain(str(error))
        status, result = COULD_NOT_RUN, {"error": str(error)}
    except Exception as error:
        # Python's own status, 1, would read as a verdict.
        traceback.print_exc()
        terminal.complain(crash := f"liger-perf crashed, which is no verdict. {type(error).__name__}: {error}")
        status, result = COULD_NOT_RUN, {"error": crash}
    if as_json:
        print(json.dumps(result, indent=2, ensure_ascii=not sys.stdout.encoding.lower().startswith("utf")))
    raise typer.Exit(status)


# The commands above have flags of their own. Every other workflow gets the same ones.
_WITH_OWN_FLAGS = {each.callback.__name__ for each in app.registered_commands if each.callback}
for _workflow in WORKFLOWS.values():
    if _workflow.name not in _WITH_OWN_FLAGS:
        _add_command(_workflow)

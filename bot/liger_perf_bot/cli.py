"""`liger-perf-bot`. Each command imports what it needs, so that `--help` and `parse` start quickly."""

import json
import math
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from liger_perf_bot.config.settings import FILE, GITHUB_COM, PREFIX, Settings, load_settings
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device

# A dry run can't time, so its kernel is one with a gain that can be counted.
_DEMO_COMMENTS = {Device.CUDA: "/liger-perf optimize rms_norm", Device.CPU: "/liger-perf optimize jsd"}

app = typer.Typer(
    help="The GitHub App that optimizes and guards Liger-Kernel's kernels.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with locals would show the App's secrets.
    pretty_exceptions_enable=False,
)


SettingsFile = Annotated[
    Path, typer.Option("--settings", help="A file of LIGER_PERF_BOT_* lines. Variables of the same names outweigh it.")
]


@app.command()
def serve(file: SettingsFile = FILE) -> None:
    """Run the App."""
    from liger_perf_bot import app
    from liger_perf_workflows.catalog import WORKFLOWS

    with _refusals():
        app.serve(_settings(file), WORKFLOWS)


@app.command()
def setup(
    url: Annotated[str, typer.Option(help="The address at which GitHub will reach the bot.")],
    repository: Annotated[list[str], typer.Option(help="OWNER/NAME of one that may use the GPUs. Repeat for more.")],
    organization: Annotated[
        str | None, typer.Option(help="The organization that will own the App.", show_default="your own account")
    ] = None,
    github_url: Annotated[str, typer.Option(help="The address of a GitHub Enterprise.")] = GITHUB_COM,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the page that your browser opens.")] = 8001,
    file: Annotated[Path, typer.Option("--settings", help="Where to write the App's settings.")] = FILE,
) -> None:
    """Register the App with GitHub, in your browser, and write its settings."""
    from liger_perf_bot.admin.setup import Wish, register

    with _refusals():
        wish = Wish.checked(url, repository, organization, github_url)
        register(wish, file, port, lambda line: print(line, flush=True))


@app.command()
def doctor(file: SettingsFile = FILE) -> None:
    """Check the key, permissions, database, launcher and model. Exits with 1 if something needs fixing."""
    from liger_perf_bot.admin.doctor import examine

    with _refusals():
        settings = _settings(file)
    well = True
    for finding in examine(settings):
        print(finding, flush=True)
        well &= finding.fix is None
    raise typer.Exit(0 if well else 1)


@app.command()
def demo(
    comment: Annotated[
        str | None, typer.Argument(help="What the maintainer writes.", show_default="a job of `optimize`")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Give every 👍 without asking.")] = False,
    repo: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A Liger checkout; only read.", show_default="the release"),
    ] = None,
    head: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A second checkout, to be the head of a pull request."),
    ] = None,
    device: Annotated[Device | None, typer.Option(show_default="cuda if there is a GPU, else cpu")] = None,
) -> None:
    """Run a whole job against a local stand-in for GitHub. It needs no account."""
    from liger_perf_bot.demo import change
    from liger_perf_bot.demo.play import play
    from liger_perf_bot.inbox.commands import parse_comment
    from liger_perf_bot.launchers.local import visible_gpus
    from liger_perf_bot.stand_in import harness
    from liger_perf_workflows.catalog import WORKFLOWS
    from liger_perf_workflows.liger.releases import release

    # Unwinding is what stops the runner.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _refusals():
        device = device or (Device.CUDA if visible_gpus(os.environ) else Device.CPU)
        parsed = parse_comment(comment := _DEMO_COMMENTS[device] if comment is None else comment, WORKFLOWS)
        if parsed.problems or not parsed.commands:
            raise Refusal(" ".join(parsed.problems) or "The comment has no line that starts with `/liger-perf`.")
        source, console = repo or release(), Console()
        files = change.to_judge(parsed.commands, source, head)
        where = "the GPU" if device is Device.CUDA else "the CPU, as a dry run that measures no time"
        console.print(f"The real bot and runner against a local stand-in for GitHub, on {where}.", style="dim")
        # A proxy can't reach loopback.
        os.environ["no_proxy"] = "127.0.0.1"
        with harness(source, device, timeout=math.inf, **_model_settings()) as stand_in:
            thread = stand_in.thread() if files is None else stand_in.pull_request(files)
            went_well = play(console, thread, comment, yes)
    raise typer.Exit(0 if went_well else 1)


@app.command()
def parse() -> None:
    """Read a comment on standard input, and print its commands and problems as JSON."""
    from liger_perf_bot.inbox.commands import parse_comment
    from liger_perf_workflows.catalog import WORKFLOWS

    parsed = parse_comment(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"), WORKFLOWS)
    print(json.dumps({"commands": [command.as_json() for command in parsed.commands], "problems": parsed.problems}))


def _settings(file: Path) -> Settings:
    if file != FILE and not file.is_file():
        raise Refusal(f"There is no file {file}.")
    return load_settings(file)


def _model_settings() -> dict[str, Any]:
    """The only ones of the operator's that the demo takes."""
    names = ("anthropic_api_key", "anthropic_base_url", "anthropic_workspace_id", "model", "model_token_budget")
    return {name: value for name in names if (value := os.environ.get(PREFIX + name.upper()))}


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (Refusal, OSError) as cause:
        print(cause, file=sys.stderr)
        raise typer.Exit(2) from None

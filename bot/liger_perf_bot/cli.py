"""`liger-perf-bot`. Each command imports what it needs, so that `--help` and `parse` start quickly."""

import json
import logging
import math
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError
from rich.console import Console

from liger_perf_bot.settings import PREFIX, Settings
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device

app = typer.Typer(
    help="The GitHub App that profiles and optimizes Liger-Kernel's kernels.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with locals would show the App's secrets.
    pretty_exceptions_enable=False,
)


@app.command()
def serve() -> None:
    """Run the App, with its settings from LIGER_PERF_BOT_* variables."""
    import uvicorn

    from liger_perf_bot.app import create_app
    from liger_perf_bot.bot import Bot
    from liger_perf_bot.launchers.local import LocalLauncher
    from liger_perf_workflows.catalog import WORKFLOWS

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    with _refusals():
        settings = _settings()
        bot = Bot(settings, WORKFLOWS, LocalLauncher(settings))
    uvicorn.run(create_app(bot), host=settings.host, port=settings.port)


@app.command()
def demo(
    comment: Annotated[str, typer.Argument(help="What the maintainer writes.")] = "/liger-perf optimize rms_norm",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Give every 👍 without asking.")] = False,
    repo: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A Liger checkout; only read.", show_default="the release"),
    ] = None,
    device: Annotated[Device | None, typer.Option(show_default="cuda if there is a GPU, else cpu")] = None,
) -> None:
    """Run a whole job against a local stand-in for GitHub. It needs no account."""
    from liger_perf_bot.commands import parse_comment
    from liger_perf_bot.demo.play import play
    from liger_perf_bot.launchers.local import visible_gpus
    from liger_perf_bot.stand_in import harness
    from liger_perf_workflows.catalog import WORKFLOWS
    from liger_perf_workflows.releases import release

    # Unwinding is what stops the runner.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _refusals():
        parsed = parse_comment(comment, WORKFLOWS)
        if parsed.problems or not parsed.commands:
            raise Refusal(" ".join(parsed.problems) or "The comment has no line that starts with `/liger-perf`.")
        device = device or (Device.CUDA if visible_gpus(os.environ) else Device.CPU)
        source, console = repo or release(), Console()
        where = "the GPU" if device is Device.CUDA else "the CPU, as a dry run that measures no time"
        console.print(f"The real bot and runner against a local stand-in for GitHub, on {where}.", style="dim")
        # From here on every call is to loopback, which a proxy can't reach.
        os.environ["no_proxy"] = "127.0.0.1"
        with harness(source, device, timeout=math.inf) as stand_in:
            went_well = play(console, stand_in.thread(), comment, yes)
    raise typer.Exit(0 if went_well else 1)


@app.command()
def parse() -> None:
    """Read a comment on standard input, and print its commands and problems as JSON."""
    from liger_perf_bot.commands import parse_comment
    from liger_perf_workflows.catalog import WORKFLOWS

    parsed = parse_comment(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"), WORKFLOWS)
    print(json.dumps({"commands": [command.as_json() for command in parsed.commands], "problems": parsed.problems}))


def _settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = (f"  {PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise Refusal("\n".join(["Some settings are missing or wrong:", *faults])) from None


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (Refusal, OSError) as cause:
        print(cause, file=sys.stderr)
        raise typer.Exit(2) from None

"""From flags to a finished batch, and what `batch` and `worker` share."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from flue.batch.lanes import Lanes
from flue.batch.lines import Reader
from flue.batch.progress import Progress
from flue.batch.report import Report
from flue.batch.runner import Finish
from flue.cli import lifetime, session
from flue.cli.console import console
from flue.cli.options import Flags
from flue.errors import FlueError
from flue.events import Event, Settled
from flue.messages import ToolCall
from flue.project.config import Project
from flue.runtime.approval import Answer
from flue.runtime.job import Job, Setup

RunLine = Callable[[Job], Awaitable[Finish]]
Opener = Callable[[Callable[[str], object]], AbstractAsyncContextManager[RunLine]]
"""Opens whatever runs the lines, given a way to leave notices."""


def shared_setup(flags: Flags, project: Project, path: Path) -> Setup:
    """The setup of runs that share a terminal, and so must ask their questions one at a time."""
    setup = session.make_setup(flags, project, protected=(path.resolve(),))
    if not (ask := setup.policy.ask):
        return setup
    turn = asyncio.Lock()

    async def ask_in_turn(call: ToolCall) -> Answer | None:
        async with turn:
            return await ask(call)

    return replace(setup, policy=replace(setup.policy, ask=ask_in_turn))


def require_temporal() -> None:
    if not find_spec("temporalio"):
        message = 'Temporal\'s SDK is not installed; run `pip install ".[temporal]"` in a clone of flue'
        raise FlueError("usage_error", message)


def run_batch(reader: Reader, opener: Opener, concurrency: int, *, quiet: bool, interactive: bool) -> int:
    """Print an envelope for each line, and give the exit status. Where someone types, no bar is drawn."""
    progress = _progress(reader, quiet=quiet, bar=not interactive)
    report = Report(_write, progress)

    def abort_if_stuck(event: Event) -> None:
        if isinstance(event, Settled) and event.envelope.outcome == "aborted":
            report.abort_the_rest()
        else:
            for listener in whole_batch:
                listener(event)

    async def run() -> int:
        async with opener(progress.note) as run_line:
            console.listeners = [abort_if_stuck]
            with progress.shown(), suppress(asyncio.CancelledError):
                await Lanes(run_line, report, concurrency).drive(reader.lines())
                return 0 if progress.succeeded else 1
        return 130

    whole_batch = console.listeners
    status = lifetime.run_async(run())
    if console.output_lost:
        lifetime.kill_children()
    return console.exit_status(status)


def _write(text: str) -> bool:
    console.out(text)
    return not console.output_lost


def _progress(reader: Reader, *, quiet: bool, bar: bool) -> Progress:
    if quiet or not (bar and os.isatty(2) and os.environ.get("TERM") != "dumb"):
        return Progress(console.err, reader.total, quiet=quiet)
    from flue.batch.bar import Bar

    return Bar(console.err, reader.total, stdout_is_terminal=os.isatty(console.stdout_descriptor))

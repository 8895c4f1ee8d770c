"""From flags to a finished batch."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from flue.authoring.agent import Agent
from flue.batch.binding import Binding
from flue.batch.lanes import Lanes, RunLine, current_line
from flue.batch.line_runner import LineRunner, Note, make_room
from flue.batch.lines import Line, Reader
from flue.batch.progress import Progress
from flue.batch.report import Report, envelope_line
from flue.batch.source import Source
from flue.cli import lifetime, session
from flue.cli.console import console
from flue.cli.options import Flags
from flue.cli.supervised import Printing, Supervised, interrupted
from flue.cli.supervisor import supervisor
from flue.cli.watchdog import watchdog
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.events import Event, Settled
from flue.project.config import Project
from flue.runtime.options import RunOptions

Opener = Callable[[Note], AbstractAsyncContextManager[RunLine]]
"""Opens whatever runs the lines, given a way to leave notices."""


def open_input(path: Path, flags: Flags, template: str | None = None, *, new: bool = False) -> Reader:
    source = Source(path)
    if source.is_terminal and flags.approval == "ask":
        raise FlueError(
            "usage_error", "--approval ask needs the terminal for its questions; pass the lines with --input"
        )
    return Reader(source, flags.key, session.read_attachments(flags), template, new=new)


def load(path: Path, name: str | None, flags: Flags) -> tuple[Agent, Project, RunOptions]:
    """The agent, and the project and options that all its lines share."""
    project, _ = session.enter_project(flags, agent_file=path)
    options = session.make_options(flags, project, protected=(path.absolute(),))
    return session.import_agent(path, name, project, options), project, options


def line_runner(
    agent: Agent, project: Project, options: RunOptions, flags: Flags, note: Note, printing: Printing | None = None
) -> LineRunner:
    """A runner whose lines cannot keep the process past their timeouts or a signal."""
    make_runner = partial(session.make_runner, flags, project, Supervised(printing))
    return LineRunner(agent, replace(options, watchdog=watchdog), make_runner, flags.audit, note)


def local_opener(agent: Agent, project: Project, options: RunOptions, flags: Flags, binding: Binding | None) -> Opener:
    @asynccontextmanager
    async def opener(note: Note) -> AsyncIterator[RunLine]:
        async with line_runner(agent, project, options, flags, note, _printing_of_line) as runner:
            if binding and (notice := await runner.bindings.check(binding, runner.options)):
                note(notice)
            yield partial(runner.run, binding=binding)

    return opener


def run_batch(reader: Reader, opener: Opener, flags: Flags, concurrency: int) -> int:
    """Print an envelope for each line, and give the exit status."""
    make_room(concurrency)
    progress = make_progress(reader, flags, reader.total)
    report = Report(_Stdout(), progress)
    whole_batch = console.listeners

    def abort_if_stuck(event: Event) -> None:
        # When the lines will not stop, `lifetime` reports a single abort. Each line needs an envelope of its own.
        if isinstance(event, Settled) and event.envelope.outcome == "aborted":
            report.abort_the_rest()
        else:
            for listener in whole_batch:
                listener(event)

    async def run() -> int:
        async with opener(progress.note) as run_line:
            if reader.source.is_terminal:
                progress.note('reading lines such as {"message": "Hi"} from the terminal; Ctrl-D ends the input')
            console.listeners = [abort_if_stuck]
            with progress.shown(), suppress(asyncio.CancelledError):
                await Lanes(run_line, report, concurrency).drive(reader.lines())
                return 0 if progress.succeeded else 1
        return 130

    status = lifetime.run_async(run())
    if console.output_lost:
        lifetime.kill_children()
    return console.exit_status(status)


def require_temporal() -> None:
    if not find_spec("temporalio"):
        message = 'Temporal\'s SDK is not installed; run `pip install ".[temporal]"` in a clone of flue'
        raise FlueError("usage_error", message)


class _Stdout:
    def expect(self, line: Line) -> None:
        id = line.work.id

        def fallback() -> tuple[str, str]:
            after_timeout = _format(line, Envelope.unadmitted(interrupted(), id))
            return after_timeout, _format(line, Envelope.unadmitted(KeyboardInterrupt()))

        supervisor.prepare(line.number, fallback)

    def write(self, text: str, numbers: Sequence[int]) -> bool:
        console.out(text, numbers)
        return not console.output_lost


def _format(line: Line, envelope: Envelope) -> str:
    return console.for_stdout(envelope_line(line.number, line.meta, envelope))


def _printing_of_line() -> tuple[int, Callable[[Envelope], str]]:
    line = current_line.get()
    return line.number, partial(_format, line)


def make_progress(reader: Reader, flags: Flags, total: Callable[[], int | None]) -> Progress:
    someone_types = reader.source.is_terminal or flags.approval == "ask"
    if flags.quiet or someone_types or not os.isatty(2) or os.environ.get("TERM") == "dumb":
        return Progress(console.err, total, quiet=flags.quiet)
    from flue.batch.bar import Bar

    return Bar(console.err, total, stdout_is_terminal=os.isatty(console.stdout_descriptor))

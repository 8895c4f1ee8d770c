"""From flags to either side of a batch on Temporal: its submitter, or a worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from flue.authoring.agent import Agent
from flue.batch.binding import Binding, source_digest
from flue.batch.lanes import RunLine
from flue.batch.line_runner import Note, make_room
from flue.batch.submitter import Submitter
from flue.batch.temporal import Terms, connect, default_queue
from flue.batch.worker import LineWorker
from flue.cli import lifetime, session
from flue.cli.batching import Opener, line_runner, load
from flue.cli.console import console
from flue.cli.options import Flags
from flue.events import Logged
from flue.models.providers import resolve_model
from flue.project.config import Project
from flue.runtime.options import RunOptions
from flue.schemas.json_schema import JsonSchema
from flue.store.opening import open_store


def temporal_opener(
    agent: Agent,
    project: Project,
    options: RunOptions,
    flags: Flags,
    binding: Binding | None,
    address: str,
    queue: str | None,
) -> Opener:
    schema = options.result.given if isinstance(options.result, JsonSchema) else None
    terms = Terms(agent.name, flags.model, options.limits, schema, flags.thinking, binding)
    db = session.store_setting(flags)

    @asynccontextmanager
    async def opener(note: Note) -> AsyncIterator[RunLine]:
        async with open_store(project, db) if db else nullcontext() as store:
            submitter = Submitter(await connect(address, note), queue or default_queue(agent.name), terms, store, note)
            await submitter.prepare()
            yield submitter.run

    return opener


def work(path: Path, name: str | None, flags: Flags, concurrency: int, address: str, queue: str | None) -> int:
    """Run a worker, which only a signal or a failure ends."""
    agent, project, options = load(path, name, flags)
    if flags.model and not flags.replay:
        resolve_model(flags.model, project.config)  # without its key, this worker would take most lines and fail them
    digest = source_digest(path)
    activity = console.activity(quiet=flags.quiet)

    def note(text: str) -> None:
        activity(Logged(text))

    async def run() -> None:
        async with line_runner(agent, project, options, flags, note) as runner:
            worker = LineWorker(runner, digest, note, console.note)
            await worker.serve(await connect(address, console.note), queue or default_queue(agent.name), concurrency)

    make_room(concurrency)
    with suppress(asyncio.CancelledError):
        lifetime.run_async(run())
    note("stopped; unfinished lines go back to Temporal")
    return 130

"""From flags to either side of a batch on Temporal: its submitter, or a worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from flue.authoring.agent import Agent
from flue.batch.lanes import RunLine
from flue.batch.line_runner import Finish, LineRunner, make_room
from flue.batch.lines import Reader
from flue.batch.submitter import Submitter
from flue.batch.temporal import Terms, connect
from flue.batch.worker import serve
from flue.cli import lifetime, session
from flue.cli.batching import Note, load, run_batch
from flue.cli.console import console
from flue.cli.options import Flags
from flue.display.activity import format_usage
from flue.errors import FlueError
from flue.events import Logged
from flue.models.providers import resolve_model
from flue.project.config import CACHE_FOLDER
from flue.schemas.json_schema import JsonSchema
from flue.store.opening import NO_STORE, open_store


def submit(
    reader: Reader, path: Path, name: str | None, flags: Flags, concurrency: int, address: str, queue: str | None
) -> int:
    agent, project, options = load(path, name, flags)
    schema = options.result.given if isinstance(options.result, JsonSchema) else None
    terms = Terms(agent.name, flags.model, options.limits, schema, flags.thinking)
    db, queue = session.store_setting(flags), queue or _default_queue(agent)

    @asynccontextmanager
    async def opener(note: Note) -> AsyncIterator[RunLine]:
        async with open_store(project, db) if db else nullcontext() as store:
            submitter = Submitter(await connect(address, note), queue, terms, store, note)
            if not await submitter.has_workers():
                note(f"no worker listens on {queue} yet; the lines wait for `flue worker`")
            yield submitter.run

    return run_batch(reader, opener, flags, concurrency)


def work(path: Path, name: str | None, flags: Flags, concurrency: int, address: str, queue: str | None) -> int:
    """Only a signal or a failure ends it."""
    agent, project, options = load(path, name, flags)
    if flags.model and not flags.replay:
        resolve_model(flags.model, project.config)  # without its key, this worker would take most lines and fail them
    activity, queue = console.activity(quiet=flags.quiet), queue or _default_queue(agent)

    def note(text: str) -> None:
        activity(Logged(text))

    def show(finish: Finish) -> None:
        envelope = finish.envelope
        usage = format_usage(envelope.usage) if finish.ran and envelope.usage else []
        note(" · ".join([envelope.outcome, envelope.id or "", *usage]))
        for problem in filter(None, (envelope.error, finish.unaudited)):
            console.note(f"{envelope.id} · {problem.type}: {problem.message}")

    async def run() -> None:
        async with LineRunner(
            agent, options, partial(session.make_runner, flags, project), flags.audit, note
        ) as runner:
            store = runner.store
            _check_shared(store.location)
            client = await connect(address, console.note)
            note(f"{agent.name} takes lines from {queue}, {concurrency} at a time · {store.location}")
            await serve(client, queue, runner, concurrency, show)

    make_room(concurrency)
    with suppress(asyncio.CancelledError):
        lifetime.run_async(run())
    note("stopped; unfinished lines go back to Temporal")
    return 130


def _default_queue(agent: Agent) -> str:
    return f"flue-{agent.name}"


def _check_shared(location: str) -> None:
    """Workers with a store each would repeat each other's lines, and lose each other's conversations."""
    if location == NO_STORE or Path(location).parent.name == CACHE_FOLDER:
        message = "workers must share a store; give each the same PostgreSQL URL as --db or FLUE_DB"
        raise FlueError("usage_error", message)
    if not location.startswith("postgres"):
        console.note(f"only workers on this machine can share {location}; for more machines, use PostgreSQL")

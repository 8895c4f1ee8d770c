"""`flue worker`."""

from pathlib import Path
from typing import Any

import click

from flue.cli import lifetime, options
from flue.cli.commands.batch import CONCURRENCY, task_queue


@click.command("worker")
@click.argument("path", type=options.FILE)
@click.option("--temporal", required=True, envvar="TEMPORAL_ADDRESS", metavar="ADDRESS", help="The server, HOST:PORT.")
@options.group(task_queue, options.name, options.db)
@click.option("--concurrency", type=CONCURRENCY, default=8, metavar="N", help="Lines at once [default: 8].")
@options.group(options.model, options.schema, options.timeout)
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Stop a line after N model calls.")
@options.group(options.approval, options.quiet, options.audit, options.recording, options.environment)
def command(
    path: Path, temporal: str, task_queue: str | None, name: str | None, concurrency: int, **shared: Any
) -> int:
    """Run the lines of `flue batch --temporal` with the agent in the Python file PATH, until stopped.

    Give every worker the same PostgreSQL store: that is how one takes up a line where another died. A batch's own
    --model, --schema, --timeout and --max-turns take the place of the worker's.

    \b
    Example:
      flue worker triage.py --temporal temporal.internal:7233 --db postgresql://flue@db.internal/flue
    """
    import asyncio
    from contextlib import suppress

    from flue.batch.runner import Finish, Runner, make_room
    from flue.cli import batching, session
    from flue.cli.console import console
    from flue.display.activity import format_usage
    from flue.events import Logged
    from flue.project.agents import load_agent
    from flue.store.opening import open_store

    batching.require_temporal()
    from flue.batch.temporal import connect, default_queue
    from flue.batch.worker import serve

    flags = options.Flags(**shared)
    session.begin_output(flags)
    project, _ = session.enter_project(flags)
    setup, db = batching.shared_setup(flags, project, path), session.store_setting(flags)
    make_room(concurrency)
    lifetime.before_user_code()
    agent = load_agent(path, name, project.root)
    queue = task_queue or default_queue(agent.name)
    activity = console.activity(quiet=flags.quiet)

    def note(text: str) -> None:
        activity(Logged(text))

    def show(finish: Finish) -> None:
        envelope = finish.envelope
        usage = format_usage(envelope.usage) if finish.ran and envelope.usage else []
        note(" · ".join([envelope.outcome, envelope.id or "", *usage]))
        for problem in filter(None, (envelope.error, finish.unaudited)):
            console.note(f"{envelope.id} · {problem.type}: {problem.message}")

    async def run() -> None:
        async with open_store(project, db) as store:
            _check_shared(store.location)
            runner, client = Runner(agent, setup, store, flags.audit, note), await connect(temporal, console.note)
            note(f"{agent.name} takes lines from {queue}, {concurrency} at a time · {store.location}")
            await serve(client, queue, runner, concurrency, show)

    with suppress(asyncio.CancelledError):
        lifetime.run_async(run())
    note("stopped; unfinished lines go back to Temporal")
    return 130


def _check_shared(location: str) -> None:
    """Workers with a store each would repeat each other's lines, and lose each other's conversations."""
    from flue.cli.console import console
    from flue.store.opening import CACHE_FOLDER, NO_STORE

    if location == NO_STORE or Path(location).parent.name == CACHE_FOLDER:
        raise click.UsageError("workers must share a store; give each the same PostgreSQL URL as --db or FLUE_DB.")
    if not location.startswith("postgres"):
        console.note(f"only workers on this machine can share {location}; for more machines, use PostgreSQL")

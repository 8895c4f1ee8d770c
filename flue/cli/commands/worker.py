"""`flue worker`."""

from pathlib import Path
from typing import Any

import click

from flue.cli import options
from flue.cli.commands.batch import CONCURRENCY, task_queue
from flue.cli.environment import in_agent_environment


@click.command("worker")
@click.argument("path", type=options.FILE)
@click.option("--temporal", required=True, envvar="TEMPORAL_ADDRESS", metavar="ADDRESS", help="The server, HOST:PORT.")
@options.group(task_queue, options.name, options.db)
@click.option("--concurrency", type=CONCURRENCY, default=8, metavar="N", help="Lines at once [default: 8].")
@options.group(options.model, options.schema, options.timeout)
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Stop a line after N model calls.")
@options.group(options.approval, options.quiet, options.audit, options.recording, options.environment)
@in_agent_environment
def command(
    path: Path, temporal: str, task_queue: str | None, name: str | None, concurrency: int, **shared: Any
) -> int:
    """Run the lines of `flue batch --temporal` with the agent in the Python file PATH, until stopped.

    Give every worker the same PostgreSQL store: that is how one resumes a line where another died. A batch's own
    --model, --schema, --timeout and --max-turns take the place of the worker's.

    \b
    Example:
      flue worker triage.py --temporal temporal.internal:7233 --db postgresql://flue@db.internal/flue
    """
    from flue.cli import batching, session

    flags = options.Flags(**shared)
    session.begin_output(flags)
    batching.require_temporal()
    from flue.cli import distributed

    return distributed.work(path, name, flags, concurrency, temporal, task_queue)

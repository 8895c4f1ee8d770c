"""`flue batch`."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flue.cli import lifetime, options

if TYPE_CHECKING:
    from flue.cli.batching import Opener, RunLine
    from flue.project.config import Project

CONCURRENCY = click.IntRange(1, 1000)
task_queue = click.option("--task-queue", metavar="NAME", help="Temporal's task queue [default: flue-AGENT].")

_FOR_WORKERS = ("approval", "allow_tool", "deny_tool", "audit", "record", "replay")


@click.command("batch")
@click.argument("path", type=options.FILE)
@click.option("--input", type=options.FILE, default="-", metavar="FILE", help="The JSON Lines [default: stdin].")
@options.name
@click.option("--concurrency", type=CONCURRENCY, metavar="N", help="Lines at once [default: 8; on Temporal, 100].")
@click.option("--key", metavar="KEY", help="Make the batch safe to repeat: completed lines are not run again.")
@options.group(options.model, options.schema, options.attachments, options.limits, options.approval, options.store)
@click.option("--json", is_flag=True, help="Print envelopes, as a batch always does.")
@click.option("-d", "--display", type=click.Choice(["json"], case_sensitive=False), help="The same as --json.")
@options.group(options.quiet, options.audit, options.recording, options.environment)
@click.option("--temporal", metavar="ADDRESS", help="Hand the lines to `flue worker` through this Temporal server.")
@task_queue
def command(
    path: Path,
    input: Path,
    name: str | None,
    concurrency: int | None,
    key: str | None,
    temporal: str | None,
    task_queue: str | None,
    **shared: Any,
) -> int:
    """Run the agent in the Python file PATH once for each line of JSON: {message, id?, data?, key?}.

    stdout gets one envelope for each line, as it finishes, with its number as `line`. Lines with one id run in input
    order. --max-cost is for the whole batch; the other limits are for each line. The exit status is 0 only if every
    line completed.

    \b
    Examples:
      flue batch triage.py --input issues.jsonl --key nightly > verdicts.jsonl
      jq -c '.[] | {message: .title, id: .number}' issues.json | flue batch triage.py --max-cost 5
    """
    from flue.batch.lines import Reader
    from flue.batch.source import Source
    from flue.cli import batching, session
    from flue.cli.console import console

    shared["json"] = True
    flags = options.Flags(**shared)
    session.begin_output(flags)
    _check(flags, input, key, temporal, task_queue)
    source = Source(input)
    if source.is_terminal and flags.approval == "ask":
        raise click.UsageError("--approval ask needs the terminal for its questions; pass the lines with --input.")
    reader = Reader(source, key, session.read_attachments(flags))
    project, _ = session.enter_project(flags)
    if temporal is None:
        concurrency = concurrency or (1 if flags.approval == "ask" else 8)
        opener = _here(path, name, flags, project, concurrency)
    else:
        concurrency = concurrency or 100
        opener = _on_temporal(path, name, flags, project, temporal, task_queue)
    if source.is_terminal and not flags.quiet:
        console.note('reading lines such as {"message": "Hi"} from the terminal; Ctrl-D ends the input')
    interactive = source.is_terminal or flags.approval == "ask"
    return batching.run_batch(reader, opener, concurrency, quiet=flags.quiet, interactive=interactive)


def _check(flags: options.Flags, input: Path, key: str | None, temporal: str | None, queue: str | None) -> None:
    if [*map(str, (input, *flags.attach_file, *flags.attach_image))].count("-") > 1:
        raise click.UsageError("stdin can be read only once; pass the lines with --input FILE.")
    if key is not None and flags.no_store:
        raise click.UsageError("--key needs a store to remember it; drop --no-store.")
    if temporal is None:
        if queue is not None:
            raise click.UsageError("--task-queue is Temporal's; add --temporal ADDRESS, or drop it.")
    elif flags.no_store:
        raise click.UsageError("workers need a store to take up each other's lines; drop --no-store.")
    elif flags.max_cost:
        raise click.UsageError("--max-cost cannot be kept across workers; bound each line with use_limits(max_cost=).")
    elif misplaced := next((name for name in _FOR_WORKERS if getattr(flags, name)), None):
        raise click.UsageError(f"--{misplaced.replace('_', '-')} acts where the lines run; pass it to `flue worker`.")


def _here(path: Path, name: str | None, flags: options.Flags, project: "Project", concurrency: int) -> "Opener":
    from flue.batch.runner import Runner, make_room
    from flue.cli import batching, session
    from flue.project.agents import load_agent
    from flue.store.opening import open_store

    setup, db = batching.shared_setup(flags, project, path), session.store_setting(flags)
    make_room(concurrency)
    lifetime.before_user_code()
    agent = load_agent(path, name, project.root)

    @asynccontextmanager
    async def opener(note: Callable[[str], object]) -> AsyncIterator["RunLine"]:
        async with open_store(project, db) as store:
            yield Runner(agent, setup, store, flags.audit, note).run

    return opener


def _on_temporal(
    path: Path, name: str | None, flags: options.Flags, project: "Project", address: str, queue: str | None
) -> "Opener":
    from flue.cli import batching, session
    from flue.inputs import parse_json, read_text
    from flue.project.agents import load_agent
    from flue.store.opening import open_store

    batching.require_temporal()
    from flue.batch.submitter import Submitter
    from flue.batch.temporal import Terms, connect, default_queue

    setup, db = session.make_setup(flags, project), session.store_setting(flags)
    schema = flags.schema and parse_json(read_text(flags.schema, "usage_error"), str(flags.schema), "usage_error")
    lifetime.before_user_code()
    terms = Terms(load_agent(path, name, project.root).name, flags.model, setup.limits, schema)
    queue = queue or default_queue(terms.agent)

    @asynccontextmanager
    async def opener(note: Callable[[str], object]) -> AsyncIterator["RunLine"]:
        async with open_store(project, db) if db else nullcontext() as store:
            submitter = Submitter(await connect(address, note), queue, terms, store, note)
            if not await submitter.has_workers():
                note(f"no worker listens on {queue} yet; the lines wait for `flue worker {path}`")
            yield submitter.run

    return opener

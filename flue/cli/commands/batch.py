"""`flue batch`."""

from pathlib import Path
from typing import Any

import click

from flue.cli import options
from flue.cli.environment import in_agent_environment

CONCURRENCY = click.IntRange(1, 1000)
task_queue = click.option("--task-queue", metavar="NAME", help="Temporal's task queue [default: flue-AGENT].")

_FOR_WORKERS = ("approval", "allow_tool", "deny_tool", "audit", "record", "replay")


@click.command("batch")
@click.argument("path", type=options.FILE)
@click.option("--input", type=options.FILE, default="-", metavar="FILE", help="JSON, CSV or TSV [default: stdin].")
@click.option("-m", "--message", "template", metavar="TEMPLATE", help="Build each message from the row's {fields}.")
@options.name
@click.option("--concurrency", type=CONCURRENCY, metavar="N", help="Lines at once [default: 8; on Temporal, 100].")
@click.option("--key", metavar="KEY", help="Make the batch safe to repeat: completed lines are not run again.")
@click.option("--keep-completed", is_flag=True, help="Keep the key's answers although the agent or model changed.")
@click.option("--new", is_flag=True, help="Refuse a line whose conversation existed before the batch.")
@options.group(options.model, options.schema, options.attachments, options.limits, options.approval, options.store)
@click.option("--json", is_flag=True, help="Print envelopes, as a batch always does.")
@click.option("-d", "--display", type=click.Choice(["json"], case_sensitive=False), help="The same as --json.")
@options.group(options.quiet, options.audit, options.recording, options.environment)
@click.option("--temporal", metavar="ADDRESS", help="Hand the lines to `flue worker` through this Temporal server.")
@task_queue
@in_agent_environment
def command(
    path: Path,
    input: Path,
    template: str | None,
    name: str | None,
    concurrency: int | None,
    keep_completed: bool,
    new: bool,
    temporal: str | None,
    task_queue: str | None,
    **shared: Any,
) -> int:
    """Run the agent in the Python file PATH once for each row of JSON Lines, a JSON array, CSV or TSV.

    A row is {message, id?, key?, data?, meta?, expected?}, or with -m has any fields.

    stdout gets one envelope for each line, as it finishes, with its number as `line`. Lines with one id run in input
    order. --max-cost is for the whole batch; the other limits are for each line. The exit status is 0 only if every
    line completed.

    \b
    Examples:
      flue batch triage.py --input issues.jsonl --key nightly > verdicts.jsonl
      flue batch triage.py --input issues.csv -m "{Title}: {Body}"
      jq -c '.[] | {message: .title, id: .number}' issues.json | flue batch triage.py --max-cost 5
    """
    from flue.batch.binding import Binding, source_digest
    from flue.cli import batching, session

    shared["json"] = True
    flags = options.Flags(**shared)
    session.begin_output(flags)
    check_flags(flags, input, temporal, task_queue, keep_completed)
    reader = batching.open_input(input, flags, template, new=new)
    if temporal is not None:
        batching.require_temporal()
    agent, project, run_options = batching.load(path, name, flags)
    binding = None if flags.key is None else Binding(flags.key, source_digest(path), keep_completed, template)
    if temporal is None:
        concurrency = concurrency or (1 if flags.approval == "ask" else 8)
        opener = batching.local_opener(agent, project, run_options, flags, binding)
    else:
        from flue.cli.distributed import temporal_opener

        concurrency = concurrency or 100
        opener = temporal_opener(agent, project, run_options, flags, binding, temporal, task_queue)
    return batching.run_batch(reader, opener, flags, concurrency)


def check_flags(
    flags: options.Flags, input: Path, temporal: str | None, queue: str | None, keep_completed: bool
) -> None:
    if keep_completed and flags.key is None:
        raise click.UsageError("--keep-completed keeps the answers of a --key; add the key, or drop it.")
    files = [input, flags.schema, *flags.attach_file, *flags.attach_image]
    if files.count(Path("-")) > 1:
        raise click.UsageError("stdin can be read only once; pass the lines with --input FILE.")
    if flags.key is not None and flags.no_store:
        raise click.UsageError("--key needs a store to remember it; drop --no-store.")
    if temporal is None:
        if queue is not None:
            raise click.UsageError("--task-queue is Temporal's; add --temporal ADDRESS, or drop it.")
    elif flags.no_store:
        raise click.UsageError("workers need a store to resume each other's lines; drop --no-store.")
    elif flags.max_cost:
        raise click.UsageError("--max-cost cannot be kept across workers; bound each line with use_limits(max_cost=).")
    elif misplaced := next((name for name in _FOR_WORKERS if getattr(flags, name)), None):
        raise click.UsageError(f"--{misplaced.replace('_', '-')} acts where the lines run; pass it to `flue worker`.")

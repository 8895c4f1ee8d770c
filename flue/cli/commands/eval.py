"""`flue eval`."""

import math
from pathlib import Path
from typing import Any

import click

from flue.cli import options
from flue.cli.commands.batch import CONCURRENCY, check_flags, task_queue
from flue.cli.environment import in_agent_environment


@click.command("eval")
@click.argument("path", type=options.FILE)
@click.option("--input", type=options.FILE, default="-", metavar="FILE", help="JSON, CSV or TSV [default: stdin].")
@click.option("-m", "--message", "template", metavar="TEMPLATE", help="Build each message from the row's {fields}.")
@click.option("--name", "names", multiple=True, metavar="AGENT", help="An agent to try; can be repeated.")
@click.option("--model", "models", multiple=True, metavar="PROVIDER/MODEL", help="A model to try; can be repeated.")
@click.option("--repeat", type=click.IntRange(1, 1000), default=1, metavar="N", help="Runs of each case [default: 1].")
@click.option("--scorers", type=options.FILE, metavar="FILE", help="Also use the @scorer functions in this file.")
@click.option("--min-score", type=click.FloatRange(0, 1), metavar="SCORE", help="Fail if a variant scores less.")
@click.option("--baseline", type=options.FILE, metavar="FILE", help="Fail if clearly worse than this --json report.")
@click.option("--json", is_flag=True, help="Print the whole report as JSON.")
@click.option("--html", type=options.FILE, metavar="FILE", help="Write the report as one HTML page.")
@click.option("--junit", type=options.FILE, metavar="FILE", help="Write the report as JUnit XML.")
@click.option("--concurrency", type=CONCURRENCY, metavar="N", help="Runs at once [default: 8; on Temporal, 100].")
@click.option("--key", metavar="KEY", help="Make the eval safe to repeat: nothing is paid for twice.")
@click.option("--keep-completed", is_flag=True, help="Keep the key's answers although the agent or model changed.")
@options.group(options.thinking, options.schema, options.attachments, options.limits, options.approval, options.store)
@options.group(options.quiet, options.audit, options.recording, options.environment)
@click.option("--temporal", metavar="ADDRESS", help="Hand the runs to `flue worker` through this Temporal server.")
@task_queue
@in_agent_environment
def command(**arguments: Any) -> int:
    """Score the agent in the Python file PATH on cases with known answers, and compare variants of it.

    A case is a row as for `flue batch`, with `expected`. A variant is an agent and a model: every --name is tried with
    every --model. A run scores 1 if it gives what was expected, unless there are @scorer functions.

    stdout gets a table of the variants. --max-cost is for the whole eval, judges included. The exit status is 1 if a
    variant is below --min-score, is clearly worse than in --baseline, completed no run, was cut short by the budget, or
    could not be scored.

    \b
    Examples:
      flue eval triage.py --input cases.csv --model anthropic/claude-haiku-4-5 --model openai/gpt-5.5 --html eval.html
      flue eval triage.py --input cases.jsonl --repeat 3 --min-score 0.9 --baseline main.json
    """
    from flue.cli import evaluating, session

    plan = evaluating.Plan(**{name: arguments.pop(name) for name in evaluating.Plan.__struct_fields__})
    flags = options.Flags(**arguments)
    session.begin_output(flags)
    check_flags(flags, plan.input, plan.temporal, plan.task_queue, plan.keep_completed)
    if plan.min_score is not None and math.isnan(plan.min_score):
        raise click.UsageError("--min-score takes a number from 0 to 1.")
    if not all(model.strip() for model in plan.models):
        raise click.UsageError("--model is empty; give provider/model.")
    if plan.baseline == plan.input == Path("-"):
        raise click.UsageError("stdin can be read only once; pass the cases with --input FILE.")
    return evaluating.evaluate(plan, flags)

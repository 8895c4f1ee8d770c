"""`flue models`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flue.cli import lifetime, options
from flue.errors import FlueError

if TYPE_CHECKING:
    from flue.models.providers.listing import Survey

_NOTHING_SET_UP = "no provider is set up; set a key such as ANTHROPIC_API_KEY"


@click.command("models")
@click.argument("search", required=False)
@click.option("--all", "everything", is_flag=True, help="Include the providers that are not set up.")
@click.option("--ping", is_flag=True, help="Try each provider that is set up, and ask the default model for a word.")
@click.option("--check", is_flag=True, help="Try tools, reasoning, images, typed results and caching on each provider.")
@click.option("--model", metavar="PROVIDER/MODEL", help="With --ping or --check: try this model alone.")
@click.option("--cwd", type=options.FOLDER, metavar="DIR", help="Use this folder's project [default: the current one].")
@options.group(options.json, options.environment)
def command(search: str | None, everything: bool, ping: bool, check: bool, cwd: Path | None, **shared: Any) -> int:
    """List the models of the providers that are set up, or all whose id or name holds SEARCH.

    Prices are USD per million tokens. A run accepts any model id, listed or not. --check makes up to eight
    small paid calls to each provider.

    \b
    Examples:
      flue models sonnet
      flue models --ping
      flue models --check --model anthropic/claude-haiku-4-5
    """
    from flue.cli import session
    from flue.cli.console import console
    from flue.models.providers.listing import Survey

    flags = options.Flags(**shared)
    if ping and check:
        raise FlueError("usage_error", "--ping and --check conflict; drop one")
    if (search or everything) if ping or check else flags.model is not None:
        problem = "--ping and --check take --model, and a listing takes SEARCH or --all; drop the other"
        raise FlueError("usage_error", problem)
    console.guard()  # a plug-in may print
    project, _ = session.enter_project(flags, cwd, needs_trust=True)
    survey = Survey(project.config, flags.model)
    if check:
        return console.exit_status(_check(survey, flags))
    return console.exit_status(_ping(survey, flags) if ping else _list(survey, search, everything, flags))


def _list(survey: "Survey", search: str | None, everything: bool, flags: options.Flags) -> int:
    from flue._util.text import printable, to_json
    from flue.cli.console import console
    from flue.display.table import table
    from flue.models.providers.plugins import plugin_names

    rows = lifetime.run_async(survey.rows())
    for problem in survey.problems:
        console.note(problem)
    if plugins := plugin_names():
        console.note(f"plug-ins bring more providers, whose models are not listed: {', '.join(plugins)}")
    if search:
        rows = [row for row in rows if search.strip().casefold() in f"{row.model_id}\n{row.display_name}".casefold()]
    elif not survey.configured:
        console.note("no provider is set up, so all are listed; set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY")
    elif not everything:
        rows = [row for row in rows if row.configured]
    if flags.json:
        console.out(printable(to_json(rows).decode()) + "\n")
        return 0
    cells = [
        (
            row.model_id,
            None if row.display_name == row.model_id else row.display_name,
            row.context_window,
            *("unknown" if price is None else _dollars(price) for price in (row.input_price, row.output_price)),
            row.thinking or None,
            row.image or None,
            row.configured,
        )
        for row in rows
    ]
    console.out(table(("MODEL", "NAME", "WINDOW", "INPUT", "OUTPUT", "THINKING", "IMAGES", "SET UP"), cells))
    return 0


def _ping(survey: "Survey", flags: options.Flags) -> int:
    from flue._util.text import printable, to_json
    from flue.cli.console import console
    from flue.display.table import table

    if not (pings := lifetime.run_async(survey.pings(only_default=bool(flags.model)))):
        raise FlueError("credentials_missing", _NOTHING_SET_UP)
    if flags.json:
        console.out(printable(to_json(pings).decode()) + "\n")
    else:
        cells = [
            (ping.provider, ping.model, f"{ping.seconds * 1000:.0f} ms", ping.error["message"] if ping.error else "ok")
            for ping in pings
        ]
        console.out(table(("PROVIDER", "MODEL", "TIME", "RESULT"), cells))
    return 0 if all(ping.ok for ping in pings) else 1


def _check(survey: "Survey", flags: options.Flags) -> int:
    from flue._util.text import one_line, printable, to_json
    from flue.cli.console import console
    from flue.display.table import table
    from flue.models.providers.checks import CHECKS

    if not (reports := lifetime.run_async(survey.checks(only_default=bool(flags.model)))):
        raise FlueError("credentials_missing", _NOTHING_SET_UP)
    if flags.json:
        console.out(printable(to_json(reports).decode()) + "\n")
    else:
        cells = [
            (
                report.model or report.provider,
                *(outcome.status for outcome in report.checks.values()),
                f"{report.seconds:.1f} s",
                "unknown" if report.cost is None else _dollars(report.cost),
            )
            for report in reports
        ]
        console.out(table(("MODEL", *map(str.upper, CHECKS), "TIME", "COST"), cells))
        details = [
            printable(one_line(f"{report.model or report.provider}, {name}: {outcome.detail}", 1000))
            for report in reports
            for name, outcome in report.checks.items()
            if outcome.detail
        ]
        if details:
            console.out("\n".join(["", *details, ""]))
    return 0 if all(report.ok for report in reports) else 1


def _dollars(price: float) -> str:
    return f"${price:.2f}" if round(price, 2) == price else f"${price:.4g}"

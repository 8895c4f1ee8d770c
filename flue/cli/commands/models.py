"""`flue models`."""

from typing import TYPE_CHECKING, Any

import click

from flue.cli import lifetime, options
from flue.errors import FlueError

if TYPE_CHECKING:
    from flue.models.providers.listing import Survey


@click.command("models")
@click.argument("search", required=False)
@click.option("--all", "everything", is_flag=True, help="Include the providers that are not set up.")
@click.option("--ping", is_flag=True, help="Try each provider that is set up, and ask the default model for a word.")
@click.option("--model", metavar="PROVIDER/MODEL", help="With --ping: try this model alone.")
@options.group(options.json, options.trust, options.environment)
def command(search: str | None, everything: bool, ping: bool, **shared: Any) -> int:
    """List the models of the providers that are set up, or all whose id or name holds SEARCH.

    Prices are USD per million tokens. A run accepts any model id, listed or not.

    \b
    Examples:
      flue models sonnet
      flue models --ping
      flue models --ping --model anthropic/claude-haiku-4-5
    """
    from flue.cli import session
    from flue.cli.console import console
    from flue.models.providers.listing import Survey

    flags = options.Flags(**shared)
    if (flags.model is not None and not ping) or (ping and (search or everything)):
        raise FlueError("usage_error", "--ping takes --model, and a listing takes SEARCH or --all; drop the other")
    console.guard()  # a plug-in may print
    project, _ = session.enter_project(flags, needs_trust=True)
    survey = Survey(project.config, flags.model)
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
        raise FlueError("credentials_missing", "no provider is set up; set a key such as ANTHROPIC_API_KEY")
    if flags.json:
        console.out(printable(to_json(pings).decode()) + "\n")
    else:
        cells = [
            (ping.provider, ping.model, f"{ping.seconds * 1000:.0f} ms", ping.error["message"] if ping.error else "ok")
            for ping in pings
        ]
        console.out(table(("PROVIDER", "MODEL", "TIME", "RESULT"), cells))
    return 0 if all(ping.ok for ping in pings) else 1


def _dollars(price: float) -> str:
    return f"${price:.2f}" if round(price, 2) == price else f"${price:.4g}"

"""`flue stats`."""

from typing import Any

import click

from flue.cli import history_options, options

_DEFAULT_GROUPS = ("agent", "model", "day")
_GROUPS = click.Choice([*_DEFAULT_GROUPS, "key"], case_sensitive=False)


@click.command("stats")
@click.option("--by", type=_GROUPS, multiple=True, help="Show only this grouping; key is a batch's --key.")
@options.group(history_options.filters, options.json, history_options.store)
def command(by: tuple[str, ...], **shared: Any) -> int:
    """Sum up outcomes, tokens, cost and time, by agent, model and day (UTC).

    \b
    Examples:
      flue stats --since 7d
      flue stats --by model --json | jq '.byModel[] | {model, cost}'
    """
    from flue.cli.console import console
    from flue.cli.history import with_store
    from flue.display.json_lines import json_line
    from flue.display.summaries import totals, totals_table
    from flue.store.catalog import Filter, Spending, spending

    wanted = Filter(**history_options.take_filters(shared))
    flags = options.Flags(**shared)
    groups = list(dict.fromkeys(by or _DEFAULT_GROUPS))
    nothing: list[Spending] = []
    whole, by_model = with_store(flags, lambda store: spending(store, wanted), otherwise=(nothing, nothing))
    report = totals(whole, by_model, groups)
    total = report["total"]
    console.out(json_line(report) if flags.json else totals_table(report, groups if total["submissions"] else []))
    if total["unpriced"] and not flags.json:
        console.note(f"the cost of {total['unpriced']:,} of {total['submissions']:,} runs is unknown, and left out")
    return console.exit_status(0)

"""`flue list`."""

from typing import TYPE_CHECKING, Any

import click

from flue.cli import history_options, options

if TYPE_CHECKING:
    from flue.store.catalog import Summary
    from flue.store.store import Store

_TABLE_ROWS = 50
_OUTCOMES = click.Choice(["completed", "failed", "aborted", "interrupted", "running"], case_sensitive=False)


@click.command("list")
@history_options.filters
@click.option("--outcome", type=_OUTCOMES, help="Only those whose latest run ended so.")
@click.option("--search", type=history_options.name, metavar="TEXT", help="Only those with TEXT in the id or title.")
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="The latest N [default: 50; all as JSON].")
@click.option("--all", "everything", is_flag=True, help="No limit.")
@options.group(options.json, history_options.store)
def command(outcome: Any, search: str | None, limit: int | None, everything: bool, **shared: Any) -> int:
    """List stored conversations, the most recently used first.

    \b
    Examples:
      flue list --outcome failed --since 1d
      flue list --name triage --json | jq -r '.[].id'
    """
    from flue.cli.console import console
    from flue.cli.history import with_store
    from flue.display.outputs import json_line
    from flue.store.catalog import Catalog, Filter

    if limit and everything:
        raise click.UsageError("--limit and --all conflict; drop one.")
    wanted = Filter(status=outcome, search=search, **history_options.take_filters(shared))
    flags = options.Flags(**shared)

    async def read(store: "Store") -> "tuple[list[Summary], int]":
        catalog = await Catalog.open(store)
        return await catalog.conversations(wanted, limit or (None if everything or flags.json else _TABLE_ROWS))

    nothing: tuple[list[Summary], int] = [], 0
    found, total = with_store(flags, read, otherwise=nothing)
    console.out(json_line(found) if flags.json else _table(found))
    if total > len(found):
        console.note(f"these are the latest {len(found):,} of {total:,}; --all shows every one")
    return console.exit_status(0)


def _table(found: "list[Summary]") -> str:
    from flue.display.table import table
    from flue.display.totals import format_known_cost
    from flue.text import one_line

    def row(of: "Summary") -> tuple[object, ...]:
        used, cost = of.updated_at.isoformat(" ")[:16], format_known_cost(of.cost)
        return of.id, of.agent, of.outcome, of.submissions, cost, used, one_line(of.title, 40)

    return table(["ID", "AGENT", "OUTCOME", "RUNS", "COST", "USED (UTC)", "TITLE"], map(row, found))

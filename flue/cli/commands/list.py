"""`flue list`."""

from typing import Any

import click

from flue.cli import history_options, options

_TABLE_ROWS = 50
_OUTCOMES = click.Choice(["completed", "failed", "aborted", "waiting", "interrupted", "running"], case_sensitive=False)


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
    from flue.display.json_lines import json_line
    from flue.display.summaries import conversations_table
    from flue.store.catalog import Filter, Listing, listing

    if limit and everything:
        raise click.UsageError("--limit and --all conflict; drop one.")
    wanted = Filter(status=outcome, search=search, **history_options.take_filters(shared))
    flags = options.Flags(**shared)
    if not (limit or everything or flags.json):
        limit = _TABLE_ROWS
    found = with_store(flags, lambda store: listing(store, wanted, limit), otherwise=Listing())
    console.out(json_line(found.latest) if flags.json else conversations_table(found.latest))
    if found.total > len(found.latest):
        console.note(f"these are the latest {len(found.latest):,} of {found.total:,}; --all shows every one")
    return console.exit_status(0)

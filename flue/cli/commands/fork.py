"""`flue fork`."""

from typing import Any

import click

from flue.cli import history_options, options


@click.command("fork")
@click.argument("id", type=history_options.name)
@click.argument("new", type=history_options.name)
@options.group(history_options.agent, history_options.timeout, options.json, history_options.store)
def command(id: str, new: str, name: str | None, **shared: Any) -> int:
    """Copy the conversation ID, with its history, state and data, under the id NEW.

    \b
    Example:
      flue fork support-4821 retry && flue run support.py --id retry -m "Try another way."
    """
    from flue.cli.console import console
    from flue.cli.forking import close_open_calls
    from flue.cli.history import wait_for_runs, with_store
    from flue.display.json_lines import json_line
    from flue.store.editing import fork

    flags = options.Flags(**shared)
    copy = with_store(
        flags, lambda store: fork(store, id, name, new, wait_for_runs(flags), close_open_calls), write=True
    )
    console.note(f"forked {id} to {new}; continue it with --id")
    if flags.json:
        console.out(json_line({"id": copy.id, "agent": copy.agent, "uid": copy.uid, "source": id}))
    return console.exit_status(0)

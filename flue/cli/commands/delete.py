"""`flue delete`."""

from typing import Any

import click

from flue.cli import history_options, options

_MAX_IDS = 200  # each lock is an open file, and macOS allows 256


@click.command("delete")
@click.argument("ids", metavar="ID...", type=history_options.name, nargs=-1, required=True)
@options.group(history_options.agent, history_options.timeout, options.json, history_options.store)
def command(ids: tuple[str, ...], name: str | None, **shared: Any) -> int:
    """Delete conversations for good, with their state and keys. If an ID is wrong, none is deleted.

    \b
    Example:
      flue delete support-4821
    """
    from flue.cli.console import console
    from flue.cli.history import wait_for_runs, with_store
    from flue.display.json_lines import json_line
    from flue.store.editing import delete

    if len(ids) > _MAX_IDS:
        raise click.UsageError(f"at most {_MAX_IDS} ids can be deleted at a time; use `xargs -n {_MAX_IDS}`.")
    flags = options.Flags(**shared)
    deleted = with_store(flags, lambda store: delete(store, ids, name, wait_for_runs(flags)), write=True)
    for conversation in deleted:
        console.note(f"deleted {conversation['id']} of agent {conversation['agent']}")
    if flags.json:
        console.out(json_line(deleted))
    return console.exit_status(0)

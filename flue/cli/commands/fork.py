"""`flue fork`."""

from typing import TYPE_CHECKING, Any

import click

from flue.cli import history_options, options

if TYPE_CHECKING:
    from flue.store.store import Store


@click.command("fork")
@click.argument("id", type=history_options.name)
@click.argument("new", type=history_options.name)
@options.group(history_options.agent, history_options.patience, options.json, history_options.store)
def command(id: str, new: str, name: str | None, **shared: Any) -> int:
    """Copy the conversation ID, with its history, state and data, under the id NEW.

    \b
    Example:
      flue fork support-4821 retry && flue run support.py --id retry -m "Try another way."
    """
    from flue.cli.console import console
    from flue.cli.history import owning, with_store
    from flue.display.outputs import json_line
    from flue.store.catalog import agent_of, not_found
    from flue.store.editing import fork
    from flue.store.store import Conversation

    flags = options.Flags(**shared)

    async def work(store: "Store") -> Conversation:
        agent = await agent_of(store, id, name)
        async with owning(store, [(agent, id), (agent, new)], flags):
            if not (source := await store.find(agent, id)):
                raise not_found(store, id)
            return await fork(store, source, new)

    copy = with_store(flags, work)
    console.note(f"forked {id} to {new}; continue it with --id")
    if flags.json:
        console.out(json_line({"id": copy.id, "agent": copy.agent, "uid": copy.uid, "source": id}))
    return console.exit_status(0)

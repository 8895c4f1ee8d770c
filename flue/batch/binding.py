"""A batch's key is bound to the source of its agent file, so that it never gives the answers of another agent."""

import tokenize
from pathlib import Path

from msgspec import Struct

from flue._util.text import digest
from flue.errors import FlueError
from flue.store.store import Store


class Binding(Struct, frozen=True, forbid_unknown_fields=True):
    key: str
    source_digest: str
    keep_completed: bool = False
    """Accept the answers that an earlier version of the agent file gave."""


def source_digest(path: Path) -> str:
    """The file is read as Python reads it, so its line endings and a byte order mark make no difference."""
    with tokenize.open(path) as file:
        return digest(file.read())


class Bindings:
    """The bindings of one agent's batches in one store."""

    def __init__(self, store: Store, agent: str) -> None:
        self._store = store
        self._agent = agent
        self._last_saved: Binding | None = None

    async def check(self, binding: Binding) -> None:
        """Raises `FlueError` if the key has answers from another version of the agent file."""
        if binding.keep_completed:
            return
        if await self._store.batch_source(self._agent, binding.key) not in (None, binding.source_digest):
            raise FlueError(
                "invalid_request",
                f"the agent file has changed since the batch {binding.key!r} last ran. Add --keep-completed to keep"
                " its earlier answers and run only the rest, or give a new --key to run every line again",
            )

    async def save(self, binding: Binding) -> None:
        if binding != self._last_saved:
            await self._store.save_batch_source(self._agent, binding.key, binding.source_digest)
            self._last_saved = binding

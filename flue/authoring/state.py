"""A conversation's persistent state. Writes gather in a transaction, to be stored with the result of their tool."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

from msgspec import UNSET, Struct

from flue._util.text import json_copy
from flue.errors import user_code_error
from flue.events import Changes, DataWritten

Update = Callable[[Any], Any]
"""From the old value, which may be UNSET, to the new one. It changes neither in place."""

_open: ContextVar["Transaction | None"] = ContextVar("transaction", default=None)


class State:
    def __init__(self, values: dict[str, Any] | None = None, owner: str | None = None) -> None:
        self.owner = owner
        """The id of the nested run that this state belongs to, or None for the conversation's."""
        self.values = values or {}
        self.defaults: dict[str, Any] = {}
        """The default of each value that a render has read."""
        self.version = 0
        self.on_data: Callable[[DataWritten], object] = lambda event: None
        self.lock = threading.RLock()
        self._running: dict[Transaction, Transaction | None] = {}
        """Maps each open transaction to its parent."""
        self._loose = Transaction(self)
        """Takes the writes that belong to no one call."""

    def read(self, name: str, default: Any) -> Any:
        self.defaults.setdefault(name, default)
        return json_copy(self.values.get(name, default))

    def write(self, name: str, change: Any, default: Any) -> None:
        def update(old: Any) -> Any:
            return json_copy(change(json_copy(default if old is UNSET else old)))

        with self.lock:
            self._current().write(name, update if callable(change) else _to(json_copy(change)))

    def write_data(self, name: str, value: Any) -> None:
        value = json_copy(value)
        with self.lock:
            self._current().data.append((name, value))
        self.on_data(DataWritten(name, value))

    @contextmanager
    def transaction(self, within: "Transaction | None" = None) -> Iterator["Transaction"]:
        transaction = Transaction(self, within)
        with self.lock:
            self._running[transaction] = within or self.open()
        transaction.enclosing = _open.get()
        token = _open.set(transaction)
        try:
            yield transaction
        finally:
            _open.reset(token)
            with self.lock:
                del self._running[transaction]

    @contextmanager
    def outside(self, transaction: "Transaction") -> Iterator[None]:
        """For the tool that a hook lets run: its writes belong to its call, and not to the hook."""
        token = _open.set(transaction.enclosing)
        try:
            yield
        finally:
            _open.reset(token)

    def commit(self, transaction: "Transaction") -> Changes | None:
        """Apply this and any loose writes; what they changed is for the caller to store."""
        with self.lock:
            whole = self._loose
            self._loose = Transaction(self)
            whole.merge(transaction)
            if changes := whole.changes(whole):
                self.values.update(changes.state)
                self.version += bool(changes.state)
        return changes

    def open(self) -> "Transaction | None":
        """The transaction of the call, step or callback that is running here."""
        return transaction if (transaction := _open.get()) in self._running else None

    def _current(self) -> "Transaction":
        if transaction := self.open():
            return transaction
        # A thread that a tool started lacks its context, but mostly there is only one call that it can be working for.
        innermost = {each.outermost for each in self._running.keys() - self._running.values()}
        return innermost.pop() if len(innermost) == 1 else self._loose


class _Write(Struct):
    """All that one transaction did to one value. It is an `Update` itself."""

    before: Any
    after: Any
    updates: list[Update] = []

    def __call__(self, old: Any) -> Any:
        """If a concurrent call has changed the value meanwhile, the updates run again, so that neither is lost."""
        return self.after if old is self.before else reduce(lambda value, update: update(value), self.updates, old)


class Transaction:
    def __init__(self, state: State, within: "Transaction | None" = None) -> None:
        self._state = state
        self._within = within
        self.enclosing: Transaction | None = None
        """The transaction that was open where this one began."""
        self.outermost: Transaction = within.outermost if within else self
        """The transaction of the tool call. Unlike a step's, it is kept even if its function raises."""
        self._writes: dict[str, _Write] = {}
        self._ranks: dict[str, int] = {}
        self.data: list[tuple[str, Any]] = []

    def write(self, name: str, update: Update) -> None:
        with self._state.lock:
            new = update(old := self._read(name))
            write = self._writes.setdefault(name, _Write(old, new))
            write.after = new
            write.updates.append(update)

    def discard(self) -> None:
        self._writes.clear()
        self.data = []

    def merge(self, other: "Transaction") -> None:
        for name, write in other._writes.items():
            try:
                self.write(name, write)
            except Exception as error:
                raise user_code_error(
                    "agent_error", f"updating state {name!r} after a concurrent call failed", error
                ) from error
        self.data += other.data

    def changes(self, part: "Transaction") -> Changes | None:
        """What `part`, which has been merged, did: its data, and its values as they now stand here."""
        values = {name: self._read(name) for name in part._writes}
        return Changes(values, part.data, owner=self._state.owner) if values or part.data else None

    def replay(self, changes: Changes, rank: int) -> None:
        """Take over what a stored step wrote, unless one that finished after it has been replayed already."""
        for name, value in changes.state.items():
            if rank >= self._ranks.get(name, rank):
                self._ranks[name] = rank
                self.write(name, _to(value))
        self.data += changes.data

    def _read(self, name: str) -> Any:
        if name in self._writes:
            return self._writes[name].after
        return self._within._read(name) if self._within else self._state.values.get(name, UNSET)


def _to(value: Any) -> Update:
    return lambda old: value

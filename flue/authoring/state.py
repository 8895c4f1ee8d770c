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
"""Takes the old value, which may be UNSET, and returns the new value. It must not change the old one in place."""

_open: ContextVar["Transaction | None"] = ContextVar("transaction", default=None)


class State:
    def __init__(self, values: dict[str, Any] | None = None, owner: str | None = None) -> None:
        self.owner = owner
        """The id of the nested run that this state belongs to, or None for the conversation's."""
        self.values = values or {}
        self.defaults: dict[str, Any] = {}
        """The default of each value that a render has read."""
        self.version = 0
        """Goes up with each change, so that a render can tell that it is out of date."""
        self.on_data: Callable[[DataWritten], object] = lambda event: None
        self.lock = threading.RLock()
        self._running: dict[Transaction, Transaction | None] = {}
        """Maps each open transaction to the one that encloses it."""
        self._unassigned = Transaction(self)
        """Collects the writes that cannot be assigned to a call. The next commit takes them along."""

    def read(self, name: str, default: Any) -> Any:
        self.defaults.setdefault(name, default)
        return json_copy(self.values.get(name, default))

    def write(self, name: str, change: Any, default: Any) -> None:
        def update(old: Any) -> Any:
            return json_copy(change(json_copy(default if old is UNSET else old)))

        with self.lock:
            self._current().write(name, update if callable(change) else _set_to(json_copy(change)))

    def write_data(self, name: str, value: Any) -> None:
        value = json_copy(value)
        with self.lock:
            self._current().data.append((name, value))
        self.on_data(DataWritten(name, value))

    @contextmanager
    def transaction(self, parent: "Transaction | None" = None) -> Iterator["Transaction"]:
        transaction = Transaction(self, parent)
        with self.lock:
            self._running[transaction] = parent or self.open()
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
        """Apply the transaction and any unassigned writes. Gives the changes, which the caller must store."""
        with self.lock:
            whole = self._unassigned
            self._unassigned = Transaction(self)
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
        without_children = self._running.keys() - self._running.values()
        calls = {transaction.outermost for transaction in without_children}
        return calls.pop() if len(calls) == 1 else self._unassigned


class _Write(Struct):
    """All that one transaction did to one value. It is an `Update` itself."""

    before: Any
    after: Any
    updates: list[Update] = []

    def __call__(self, old: Any) -> Any:
        """If a concurrent call has changed the value meanwhile, the updates run again, so that neither is lost."""
        return self.after if old is self.before else reduce(lambda value, update: update(value), self.updates, old)


class Transaction:
    def __init__(self, state: State, parent: "Transaction | None" = None) -> None:
        self._state = state
        self._parent = parent
        self.enclosing: Transaction | None = None
        """The transaction that was open where this one began."""
        self.outermost: Transaction = parent.outermost if parent else self
        """The transaction of the tool call. Unlike a step's, it is kept even if its function raises."""
        self._writes: dict[str, _Write] = {}
        self._ranks: dict[str, int] = {}
        """For each value that a replayed step has written: that step's place in the order in which steps finished."""
        self.data: list[tuple[str, Any]] = []

    def write(self, name: str, update: Update) -> None:
        with self._state.lock:
            old = self._read(name)
            new = update(old)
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
        """The data that `part` wrote, and the present values of the names that it wrote. It has been merged in."""
        values = {name: self._read(name) for name in part._writes}
        return Changes(values, part.data, owner=self._state.owner) if values or part.data else None

    def replay(self, changes: Changes, rank: int) -> None:
        """Write what a stored step wrote, except the values that a step which finished later has written already."""
        for name, value in changes.state.items():
            if rank >= self._ranks.get(name, rank):
                self._ranks[name] = rank
                self.write(name, _set_to(value))
        self.data += changes.data

    def _read(self, name: str) -> Any:
        if name in self._writes:
            return self._writes[name].after
        return self._parent._read(name) if self._parent else self._state.values.get(name, UNSET)


def _set_to(value: Any) -> Update:
    return lambda old: value

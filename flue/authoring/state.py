"""A conversation's persistent state. Writes gather in a transaction, to be stored with the result of their tool."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from flue.errors import blame
from flue.events import Changes, DataWritten
from flue.text import json_copy

_open: ContextVar["Transaction | None"] = ContextVar("transaction", default=None)


class State:
    def __init__(self, values: dict[str, Any] | None = None) -> None:
        self.values = values or {}
        self.version = 0
        self.on_data: Callable[[DataWritten], object] = lambda event: None
        self._lock = threading.RLock()
        # Takes the writes of callbacks, and of threads that a tool started without its context.
        self._loose = Transaction(self)

    def read(self, name: str, default: Any) -> Any:
        return json_copy(self.values.get(name, default))

    def write(self, name: str, update: Any, default: Any) -> None:
        with self._lock:
            self._current().write(name, update if callable(update) else json_copy(update), default)

    def write_data(self, name: str, value: Any) -> None:
        value = json_copy(value)
        with self._lock:
            self._current().data.append((name, value))
        self.on_data(DataWritten(name, value))

    @contextmanager
    def transaction(self, within: "Transaction | None" = None) -> Iterator["Transaction"]:
        token = _open.set(transaction := Transaction(self, within))
        try:
            yield transaction
        finally:
            _open.reset(token)

    def commit(self, *transactions: "Transaction") -> Changes | None:
        """Apply these and any loose writes; what they changed is for the caller to store."""
        changes = Changes({}, [])
        with self._lock:
            loose, self._loose = self._loose, Transaction(self)
            for transaction in (loose, *transactions):
                written = transaction.rebased()
                self.values.update(written)
                changes.state.update(written)
                changes.data.extend(transaction.data)
        self.version += bool(changes.state)
        return changes if changes.state or changes.data else None

    def open(self) -> "Transaction | None":
        """The transaction of the call or step that is running here."""
        transaction = _open.get()
        return transaction if transaction and transaction.state is self else None

    def _current(self) -> "Transaction":
        return self.open() or self._loose


class Transaction:
    def __init__(self, state: State, within: "Transaction | None" = None) -> None:
        self.state = state
        self._within = within
        self._ranks: dict[str, int] = {}
        self.written: dict[str, Any] = {}
        self.data: list[tuple[str, Any]] = []
        self.writes: list[tuple[str, Any, Any]] = []
        self._version = state.version

    def write(self, name: str, update: Any, default: Any) -> None:
        self.written[name] = json_copy(update(json_copy(self._read(name, default)))) if callable(update) else update
        self.writes.append((name, update, default))

    def merge(self, step: "Transaction") -> Changes | None:
        """Take over a step's writes, as updates, so that those of a concurrent step are not lost."""
        for write in step.writes:
            self.write(*write)
        self.data += step.data
        written = {name: self.written[name] for name in step.written}
        return Changes(written, step.data) if written or step.data else None

    def replay(self, changes: Changes, rank: int) -> None:
        """Take over what a stored step wrote, unless one that finished after it has been replayed already."""
        for name, value in changes.state.items():
            if rank >= self._ranks.get(name, rank):
                self._ranks[name] = rank
                self.write(name, value, None)
        self.data += changes.data

    def _read(self, name: str, default: Any) -> Any:
        if name in self.written:
            return self.written[name]
        return self._within._read(name, default) if self._within else self.state.values.get(name, default)

    def rebased(self) -> dict[str, Any]:
        """What this wrote. If a concurrent call committed meanwhile, updaters run again so that neither is lost."""
        if self._version == self.state.version:
            return self.written
        again = Transaction(self.state)
        for name, update, default in self.writes:
            try:
                again.write(name, update, default)
            except Exception as error:
                raise blame("agent_error", f"updating state {name!r} after a concurrent call failed", error) from error
        return again.written

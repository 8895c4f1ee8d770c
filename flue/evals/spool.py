"""Keeping an eval's cases and runs on disk, so that its memory does not grow with their text."""

import sqlite3
from collections.abc import Iterator
from typing import Generic, TypeVar

from flue._util.text import from_json, to_json

T = TypeVar("T")


class Spool(Generic[T]):
    """Numbered values in a temporary table."""

    def __init__(self, type: type[T]) -> None:
        self._type = type
        self._connection = sqlite3.connect("")
        self._connection.execute("CREATE TABLE spool (number INTEGER PRIMARY KEY, value BLOB)")
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __setitem__(self, number: int, value: T) -> None:
        self._connection.execute("INSERT INTO spool VALUES (?, ?)", (number, to_json(value)))
        self._length += 1

    def __getitem__(self, number: int) -> T:
        (value,) = self._connection.execute("SELECT value FROM spool WHERE number = ?", (number,)).fetchone()
        return from_json(value, self._type)

    def __iter__(self) -> Iterator[T]:
        """The values in the order of their numbers."""
        for (value,) in self._connection.execute("SELECT value FROM spool ORDER BY number"):
            yield from_json(value, self._type)

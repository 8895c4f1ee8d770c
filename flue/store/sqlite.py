"""A SQLite file, through the standard library."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from flue.errors import FlueError
from flue.store.database import Execute, Row, T
from flue.store.locks import FileLocks

_BUSY_SECONDS = 60.0


class SqliteDatabase:
    """Statements run on the event loop, since they take microseconds. Waiting for another writer does not."""

    def __init__(self, path: Path | None) -> None:
        self.location = str(path or ":memory:")
        self._locks = FileLocks(path) if path else None
        self._in_memory_locks: set[str] = set()
        self._prepared = False
        with self._reported():
            if path and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._connection = sqlite3.connect(self.location, timeout=0, isolation_level=None)

    async def transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        deadline, pause = time.monotonic() + _BUSY_SECONDS, 0.001
        with self._reported():
            while True:
                try:
                    return self._attempt(work, write)
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                await asyncio.sleep(pause := min(pause * 1.5, 0.05))

    async def lock(self, name: str) -> bool:
        if not self._locks:
            free = name not in self._in_memory_locks
            self._in_memory_locks.add(name)
            return free
        with self._reported():
            return self._locks.lock(name)

    async def unlock(self, name: str) -> None:
        if self._locks:
            self._locks.unlock(name)
        self._in_memory_locks.discard(name)

    async def close(self) -> None:
        self._connection.close()

    def _attempt(self, work: Callable[[Execute], T], write: bool) -> T:
        execute = self._connection.execute
        if write and not self._prepared:  # not sooner: a file that we then refuse stays untouched
            execute("PRAGMA journal_mode=WAL")
            execute("PRAGMA synchronous=NORMAL")
            self._prepared = True
        execute("BEGIN IMMEDIATE" if write else "BEGIN")
        try:
            value = work(self._execute)
            execute("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                execute("ROLLBACK")
            raise
        return value

    def _execute(self, statement: str, parameters: Mapping[str, Any] = {}, /) -> Sequence[Row]:
        return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            message = f"the store {self.location} cannot be used: {error}. Mend that, or choose another with --db"
            raise FlueError("store_unavailable", message) from None

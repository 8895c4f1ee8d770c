"""SQLite through the standard library, which spares a run the import of SQLAlchemy."""

import asyncio
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from flue._util.concurrency import in_thread, uninterrupted
from flue.errors import FlueError
from flue.store.database import TIMEOUT_SECONDS, Execute, Row, T, damaged, unavailable, write_conflict
from flue.store.locks import ConversationLocks, FileLocks, MemoryLocks
from flue.store.sqlite_file import SqliteFile, open_file

MEMORY = ":memory:"

Begin = Literal["BEGIN", "BEGIN IMMEDIATE"] | None
"""How some work starts: as a read, as a write, or outside any transaction."""

_OTHER_TABLES = "SELECT 1 FROM sqlite_master WHERE tbl_name NOT GLOB 'flue_*' AND tbl_name NOT GLOB 'sqlite_*'"


class BaseSqliteDatabase(ABC):
    """What all SQLite databases share, whether the connection is flue's own or an Engine's."""

    dialect: Literal["sqlite", "postgresql"] = "sqlite"
    shared = False
    location: str
    _file: SqliteFile | None
    """None for a database in memory."""
    _locks: ConversationLocks

    async def transact(self, work: Callable[[Execute], T], *, write: bool, lock: str | None = None) -> T:
        return await self._run(work, "BEGIN IMMEDIATE" if write else "BEGIN")

    async def sync(self) -> None:
        if self._file:
            with reporting_errors(self.location):
                if self._file.in_wal_mode:
                    await uninterrupted(in_thread(self._file.sync_log))
                self._file.check_unchanged()

    async def scrub(self) -> None:
        def rewrite(execute: Execute) -> None:
            if not execute(_OTHER_TABLES):  # VACUUM may change the rowids of an application's tables
                execute("VACUUM")

        def empty_log(execute: Execute) -> None:
            ((blocked, _, _),) = execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if blocked:
                raise BlockingIOError

        await self._run(rewrite, None)
        await self._run(empty_log, None)

    async def lock(self, name: str) -> bool:
        with reporting_errors(self.location):
            return self._locks.lock(name)

    async def unlock(self, name: str) -> None:
        self._locks.unlock(name)

    async def _run(self, work: Callable[[Execute], T], begin: Begin) -> T:
        try:
            return await retry_while_busy(self.location, lambda: self._attempt(work, begin))
        except FlueError:
            if self._file:
                self._file.check_unchanged()  # a deleted or replaced file would be the better explanation
            raise

    @abstractmethod
    async def _attempt(self, work: Callable[[Execute], T], begin: Begin) -> T:
        """Do the work, without waiting for a database that is busy."""


class SqliteDatabase(BaseSqliteDatabase):
    """Statements run on the event loop, since they take microseconds. Waiting for a turn does not block the loop."""

    _file: SqliteFile

    def __init__(self, path: Path) -> None:
        self.location = str(path)
        if "\0" in self.location:
            raise unavailable(ascii(self.location), "has a NUL in its name")
        with reporting_errors(path):
            if path.exists() and not path.is_file():
                raise unavailable(path, "is not a file", "Name a file")
            self._file = open_file(path, self, create=True)
        self._locks = FileLocks(self._file.path)
        self._configured = False

    async def close(self) -> None:
        self._file.close(self)

    async def _attempt(self, work: Callable[[Execute], T], begin: Begin) -> T:
        write = begin != "BEGIN"
        with self._file.turn():
            connection = self._file.connection()
            self._file.prepare(connection, write=write)
            if write and not self._configured:
                for name, value in write_settings(self._file).items():
                    connection.execute(f"PRAGMA {name}={value}")
                self._configured = True
            return _transaction(connection, work, begin)


class MemoryDatabase(BaseSqliteDatabase):
    location = MEMORY
    _file = None

    def __init__(self) -> None:
        self._connection = sqlite3.connect(MEMORY, isolation_level=None, check_same_thread=False)
        self._locks = MemoryLocks(self._connection)

    async def close(self) -> None:
        self._connection.close()

    async def _attempt(self, work: Callable[[Execute], T], begin: Begin) -> T:
        return _transaction(self._connection, work, begin)


def write_settings(file: SqliteFile) -> dict[str, str]:
    """In WAL mode `sync` does the syncing. `secure_delete` is for a file that `scrub` may not rewrite."""
    return {"synchronous": "NORMAL" if file.in_wal_mode else "FULL", "secure_delete": "ON"}


def _transaction(connection: sqlite3.Connection, work: Callable[[Execute], T], begin: Begin) -> T:
    def execute(statement: str, parameters: Mapping[str, Any] = {}, /) -> Sequence[Row]:
        return connection.execute(statement, parameters).fetchall()

    if begin is None:
        return work(execute)
    try:
        connection.execute(begin)
        value = work(execute)
        connection.execute("COMMIT")
    except BaseException:
        with suppress(sqlite3.Error):
            connection.execute("ROLLBACK")
        raise
    return value


async def retry_while_busy(location: object, attempt: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    pause = 0.001
    with reporting_errors(location):
        while time.monotonic() < deadline:
            try:
                return await attempt()
            except BlockingIOError:
                pass
            except sqlite3.OperationalError as error:
                if _primary_code(error) != sqlite3.SQLITE_BUSY:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.05)
    raise unavailable(location, f"has been locked for {TIMEOUT_SECONDS:g} s", "End the process that holds it")


@contextmanager
def reporting_errors(location: object) -> Iterator[None]:
    """Turn the errors of SQLite and of the file system into `store_unavailable`."""
    try:
        yield
    except sqlite3.IntegrityError:
        raise write_conflict(location) from None
    except (sqlite3.Error, OSError) as error:
        if _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise damaged(location, error) from None
        remedy = "Check the free space and the permissions of its folder"
        raise unavailable(location, f"cannot be used: {error}", remedy) from None


def _primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF

"""SQLite, through the standard library."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from flue._util.concurrency import in_thread, uninterrupted
from flue.store.database import PATIENCE_SECONDS, Execute, Row, T, damaged, overtaken, unavailable
from flue.store.locks import FileLocks, MemoryLocks

if TYPE_CHECKING:
    from sqlalchemy import Engine

MEMORY = ":memory:"

_OTHER_TABLES = "SELECT 1 FROM sqlite_master WHERE tbl_name NOT GLOB 'flue_*' AND tbl_name NOT GLOB 'sqlite_*'"

# Closing any descriptor of a file drops the locks that another thread's connection has on it.
_creating = threading.Lock()


class SqliteDatabase:
    """Statements run on the event loop, since they take microseconds. Waiting for another writer does not."""

    dialect: Literal["sqlite", "postgresql"] = "sqlite"

    def __init__(
        self, connection: sqlite3.Connection, path: Path | None, give_back: Callable[[], None] | None = None
    ) -> None:
        self.location, self.shared = str(path or MEMORY), give_back is not None
        self._connection, self._close = connection, give_back or connection.close
        self._file = path and path.resolve()
        self._locks = FileLocks(self._file) if self._file else MemoryLocks(connection)
        self._journal_mode: str | None = None

    @classmethod
    def at(cls, path: Path | None) -> Self:
        with _reported(path), _creating:
            if path and "\0" in str(path):
                raise unavailable(ascii(str(path)), "has a NUL in its name")
            if path and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            elif path and not path.is_file():
                raise unavailable(path, "is not a file", "Name a file")
            return cls(sqlite3.connect(path or MEMORY, timeout=0, isolation_level=None), path)

    @classmethod
    def of(cls, engine: "Engine") -> Self:
        with _reported(engine.url.database):
            lent = engine.raw_connection()
            connection: Any = lent.driver_connection
            if file := connection.execute("PRAGMA database_list").fetchone()[2]:
                lent.detach()  # our settings must not reach the application
                connection.execute("PRAGMA busy_timeout=0")
                if getattr(connection, "autocommit", None) is False:  # it would keep a transaction open
                    connection.autocommit = True
            return cls(connection, Path(file) if file else None, lent.close)

    async def transact(self, work: Callable[[Execute], T], *, write: bool, lock: str | None = None) -> T:
        return await self._patiently(lambda: self._attempt(work, write))

    async def sync(self) -> None:
        def sync_log() -> None:
            # Unlike `synchronous=FULL`, this holds up neither the event loop nor the other writers.
            with open(f"{self._file}-wal", "rb", buffering=0) as log:
                os.fsync(log)

        if self._journal_mode == "wal":
            with _reported(self.location):
                try:
                    await uninterrupted(in_thread(sync_log))
                except FileNotFoundError:
                    raise unavailable(self.location, "was deleted during the run", "Keep tools away from it") from None

    async def scrub(self) -> None:
        def rewrite() -> None:
            if not self._execute(_OTHER_TABLES):  # whose rowids VACUUM may change
                self._execute("VACUUM")

        def empty_log() -> None:
            if self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise BlockingIOError

        await self._patiently(rewrite)
        await self._patiently(empty_log)

    async def lock(self, name: str) -> bool:
        with _reported(self.location):
            return self._locks.lock(name)

    async def unlock(self, name: str) -> None:
        self._locks.unlock(name)

    async def close(self) -> None:
        self._close()

    async def _patiently(self, attempt: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.001
        with _reported(self.location):
            while time.monotonic() < deadline:
                try:
                    return attempt()
                except (sqlite3.OperationalError, BlockingIOError) as error:
                    if _code(error) != sqlite3.SQLITE_BUSY and not isinstance(error, BlockingIOError):
                        raise
                await asyncio.sleep(pause := min(pause * 1.5, 0.05))
        raise unavailable(self.location, f"has been locked for {PATIENCE_SECONDS:g} s", "End what holds it")

    def _attempt(self, work: Callable[[Execute], T], write: bool) -> T:
        execute = self._connection.execute
        if write and not self._journal_mode:  # not sooner: a file that we then refuse stays untouched
            (mode,) = execute("PRAGMA journal_mode=WAL").fetchone()
            if mode == "wal":
                execute("PRAGMA synchronous=NORMAL")
            if self._file:
                execute("PRAGMA secure_delete=ON")  # for a file that `scrub` may not rewrite
            self._journal_mode = mode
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


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def _reported(location: object) -> Iterator[None]:
    try:
        yield
    except sqlite3.IntegrityError:
        raise overtaken(location) from None
    except (sqlite3.Error, OSError) as error:
        if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise damaged(location, error) from None
        remedy = "Check the free space and the permissions of its folder"
        raise unavailable(location, f"cannot be used: {error}", remedy) from None

"""SQLite through a SQLAlchemy Engine. Each transaction borrows a connection from its pool."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

from sqlalchemy import Engine, QueuePool, event
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from flue._util.concurrency import in_thread, uninterrupted
from flue.store.database import Execute, T, unavailable
from flue.store.locks import FileLocks, MemoryLocks
from flue.store.sqlite import MEMORY, BaseSqliteDatabase, Begin, reporting_errors, write_settings
from flue.store.sqlite_file import SqliteFile, open_file
from flue.store.statements import executor

_files: WeakKeyDictionary[Engine, SqliteFile] = WeakKeyDictionary()
"""An Engine's pool keeps its connections after a run, so its file stays protected until the Engine is disposed of."""
os.register_at_fork(after_in_child=_files.clear)


class SqliteEngineDatabase(BaseSqliteDatabase):
    shared = True

    def __init__(self, engine: Engine, file: SqliteFile | None) -> None:
        self.location = str(file.path) if file else MEMORY
        self._engine = engine
        self._file = file
        self._locks = FileLocks(file.path) if file else MemoryLocks(engine)
        self._one_at_a_time = asyncio.Lock()
        self._has_written = False

    @classmethod
    async def open(cls, engine: Engine) -> Self:
        with reporting_errors(engine.url.database):
            file = _files.get(engine) or await _call(engine, lambda: _open_file_of(engine))
        database = cls(engine, file)
        if file:
            file.users.add(database)
        return database

    async def close(self) -> None:
        """The pool's connections stay open, so SQLite does not move the log into the database by itself."""
        if not self._file:
            return
        try:
            if self._has_written:
                with suppress(Exception):  # the log is as safe a place, so this is not worth an error or a wait
                    await self._attempt(lambda execute: execute("PRAGMA wal_checkpoint(TRUNCATE)"), None)
        finally:
            self._file.close(self)

    async def _attempt(self, work: Callable[[Execute], T], begin: Begin) -> T:
        self._has_written |= begin == "BEGIN IMMEDIATE"
        async with self._one_at_a_time:
            return await _call(self._engine, lambda: self._transaction(work, begin))

    def _transaction(self, work: Callable[[Execute], T], begin: Begin) -> T:
        with self._engine.connect() as connection, ExitStack() as stack:
            driver: Any = connection.connection.driver_connection
            if self._file:
                stack.enter_context(self._file.turn())
            stack.enter_context(_legacy_transaction_control(driver))
            if self._file:
                stack.enter_context(_settings(driver, {"busy_timeout": "0"}))
                self._file.prepare(driver, write=begin == "BEGIN IMMEDIATE")
                if begin != "BEGIN":
                    stack.enter_context(_settings(driver, write_settings(self._file)))
            if begin is None:
                return work(lambda statement, parameters={}: driver.execute(statement, parameters).fetchall())
            stack.callback(driver.rollback)  # a commit that fails leaves the transaction open
            with connection.begin():
                if not driver.in_transaction:  # sqlite3 sends no BEGIN before a SELECT or a CREATE TABLE
                    connection.exec_driver_sql(begin)
                return work(executor(connection))


async def _call(engine: Engine, function: Callable[[], T]) -> T:
    """A QueuePool may have to wait for a connection. The other pools never do, and may tie theirs to one thread."""
    try:
        return await uninterrupted(in_thread(function)) if isinstance(engine.pool, QueuePool) else function()
    except SQLAlchemyError as error:
        if isinstance(error, DBAPIError) and isinstance(error.orig, sqlite3.Error):
            raise error.orig from None
        raise unavailable(engine.url.database, f"cannot be used: {getattr(error, 'orig', error)}") from None


def _open_file_of(engine: Engine) -> SqliteFile | None:
    with engine.connect() as connection:
        name = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
    if not name:
        return None
    file = _files[engine] = open_file(Path(name), engine, create=False)
    event.listen(engine, "engine_disposed", _close_file_of)
    return file


def _close_file_of(engine: Engine) -> None:
    if file := _files.pop(engine, None):
        file.close(engine)


@contextmanager
def _settings(connection: sqlite3.Connection, settings: Mapping[str, str]) -> Iterator[None]:
    """Change some pragmas, and give the application its own values back afterwards."""
    with ExitStack() as stack:
        for name, value in settings.items():
            ((before,),) = connection.execute(f"PRAGMA {name}").fetchall()
            connection.execute(f"PRAGMA {name}={value}")
            stack.callback(connection.execute, f"PRAGMA {name}={before}")
        yield


@contextmanager
def _legacy_transaction_control(connection: Any) -> Iterator[None]:
    """With `autocommit=False` (Python 3.12) a transaction is always open, and with True `commit` does nothing."""
    autocommit = getattr(connection, "autocommit", None)
    if not isinstance(autocommit, bool):
        yield
        return
    connection.autocommit = -1  # sqlite3.LEGACY_TRANSACTION_CONTROL
    try:
        connection.rollback()
        yield
    finally:
        connection.autocommit = autocommit

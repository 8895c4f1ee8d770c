"""PostgreSQL through a SQLAlchemy Engine: a few connections, shared by all the runs of a process.

A run holds an advisory lock on its connection from start to end. If each run had a connection to itself, the size of
the pool would limit how many can run, and a run that waits for a nested one could deadlock. So one connection holds
the locks of many runs, whose transactions queue for it.
"""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal

from sqlalchemy import URL, Engine, create_engine
from sqlalchemy.exc import IntegrityError, OperationalError, SQLAlchemyError

from flue._util.concurrency import call_on, uninterrupted, wait_at_most
from flue._util.text import one_line
from flue.errors import FlueError
from flue.store.database import TIMEOUT_SECONDS, Execute, Outage, T, unavailable, write_conflict
from flue.store.postgres_connection import ConnectionLost, PostgresConnection

MAX_CONNECTIONS = 8
_LOCKS_PER_CONNECTION = 8  # before another connection is opened
_GRACE_SECONDS = 0.4  # for each of the three things that a stopped run waits for: a commit, its unlock and the close


class _Server:
    """This process's connections to one database, which stores on any thread share."""

    def __init__(self, place: URL | Engine) -> None:
        self._is_users_engine = isinstance(place, Engine)
        self.engine = place if isinstance(place, Engine) else create_engine(place, pool_size=MAX_CONNECTIONS)
        self.connections: list[PostgresConnection] = []
        self.stores = 0
        self.claims: dict[str, PostgresConnection] = {}
        """The connection for each lock that a store holds or is asking for."""
        self._add_connection()

    def claim(self, name: str) -> PostgresConnection | None:
        """Choose the connection for a lock, or return None if another store of this process has claimed the lock.

        PostgreSQL cannot refuse it for us: it grants a lock again to the connection that already holds it.
        """
        with _servers_lock:
            if name in self.claims:
                return None
            load = Counter(self.claims.values())
            connection = min(self.connections, key=load.__getitem__)
            if load[connection] >= _LOCKS_PER_CONNECTION and len(self.connections) < MAX_CONNECTIONS:
                connection = self._add_connection()
            self.claims[name] = connection
            return connection

    def move_claim_to_first(self, name: str) -> PostgresConnection:
        with _servers_lock:
            self.claims[name] = self.connections[0]
            return self.connections[0]

    def drop_claim(self, name: str) -> None:
        with _servers_lock:
            del self.claims[name]

    def _add_connection(self) -> PostgresConnection:
        self.connections.append(PostgresConnection(self.engine, is_users_engine=self._is_users_engine))
        return self.connections[-1]


_servers: dict[URL | Engine, _Server] = {}
_servers_lock = threading.Lock()


def _forget_servers_in_child() -> None:
    global _servers_lock
    _servers_lock = threading.Lock()
    _servers.clear()


os.register_at_fork(after_in_child=_forget_servers_in_child)


class PostgresDatabase:
    dialect: Literal["sqlite", "postgresql"] = "postgresql"
    shared = True

    def __init__(self, place: URL | Engine, location: str) -> None:
        self.location = location
        self._place = place
        with _servers_lock:
            if place not in _servers:
                _servers[place] = _Server(place)
            self._server = _servers[place]
            self._server.stores += 1
        self._claims: dict[str, PostgresConnection] = {}
        self._taken: set[str] = set()
        """The locks that were granted and not released, though they may have been lost since."""
        self._in_doubt: set[str] = set()
        """The locks under which we stopped waiting for a write that may yet be committed."""

    async def transact(self, work: Callable[[Execute], T], *, write: bool, lock: str | None = None) -> T:
        lock = lock if lock in self._taken else None
        if lock in self._in_doubt:
            raise self._no_answer()
        connection = self._claims[lock] if lock else self._server.connections[0]
        job = connection.submit(lambda: connection.transact(work, lock=lock, repeatable=not write))
        try:
            return await self._result(connection, job, finish=write)
        finally:
            if write and lock and (job.cancelled() or not job.done()):
                self._in_doubt.add(lock)

    async def sync(self) -> None:
        """The server syncs at each commit."""

    async def scrub(self) -> None:
        """Only the server's vacuum can clear deleted rows."""

    async def lock(self, name: str) -> bool:
        connection = self._claims.get(name) or self._server.claim(name)
        if connection is None:
            return False
        self._claims[name] = connection
        try:
            granted = await self._result(connection, connection.submit(partial(connection.lock, name)))
        except Outage:
            if connection is self._server.connections[0]:
                raise
            # The server may only have run out of connections, so queue for the one that we have had from the start.
            self._claims[name] = self._server.move_claim_to_first(name)
            return await self.lock(name)
        if granted:
            self._taken.add(name)
        return granted

    async def unlock(self, name: str) -> None:
        self._taken.discard(name)
        self._in_doubt.discard(name)
        if connection := self._claims.pop(name, None):
            job = connection.submit(lambda: connection.unlock(name))
            self._server.drop_claim(name)
            await _wait(job, _GRACE_SECONDS)

    async def close(self) -> None:
        with _servers_lock:
            self._server.stores -= 1
            if self._server.stores:
                return
            _servers.pop(self._place, None)
        stops = {connection: connection.stop() for connection in self._server.connections}
        try:
            await asyncio.gather(*(_wait(job, _GRACE_SECONDS) for job in stops.values()))
        finally:
            for connection in stops:
                connection.cut()

    async def _result(self, connection: PostgresConnection, job: Future[T], *, finish: bool = False) -> T:
        """With `finish`, a cancel gives the job a moment to end, and is then raised at the caller's next await."""
        try:
            await _wait(job, TIMEOUT_SECONDS)
        except asyncio.CancelledError:
            if finish:
                await uninterrupted(_wait(job, _GRACE_SECONDS))
            task = asyncio.current_task()
            if not (finish and job.done() and task):
                job.cancel()
                raise
            task.uncancel()
            task.cancel()
        if not job.done():
            if not job.cancel():
                connection.cut()
            raise self._no_answer()
        driver = self._server.engine.dialect.loaded_dbapi
        try:
            return job.result()
        except (ConnectionLost, SQLAlchemyError, driver.Error, UnicodeError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> FlueError:
        if isinstance(error, IntegrityError):
            return write_conflict(self.location)
        # SQLAlchemy's own text would quote the statement's parameters.
        reason = one_line(str(getattr(error, "orig", error)), 300).rstrip(".")
        if isinstance(error, ConnectionLost):
            remedy = "What was stored is kept; run again when the server is back"
            return Outage(self.location, f"lost its connection ({reason})", remedy)
        if isinstance(error, OperationalError) and error.statement is None:  # while connecting
            return Outage(self.location, f"cannot be used: {reason}", "Fix that")
        return unavailable(self.location, f"cannot be used: {reason}")

    def _no_answer(self) -> FlueError:
        return unavailable(
            self.location, "does not answer", "Check the server, and the size of any connection pooler in front of it"
        )


async def _wait(job: Future[Any], seconds: float) -> None:
    """Wait until the job ends or the time is up. The job goes on in either case."""
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()
    job.add_done_callback(lambda _: call_on(loop, ended.set))
    await wait_at_most(seconds, ended)

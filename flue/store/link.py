"""One connection to PostgreSQL and the advisory locks that it holds, served by a thread of its own."""

import os
import queue
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sqlalchemy import Dialect, Engine, text

from flue.store.database import Execute, Row, T
from flue.store.locks import lock_descriptors

HEARTBEAT_SECONDS = 10.0
SILENCE_SECONDS = 60
"""After this long without a sign of the client, the server ends the connection, and its locks with it."""

_KEY = "hashtextextended(:name, CAST(CAST('flue_records' AS regclass) AS bigint))"


class ConnectionLost(Exception):
    pass


class Link:
    """But for `submit`, `cut` and `stop`, its methods run on its thread."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connection: Any = None
        self._held: set[str] = set()
        self._pooled = self._pinned = False
        self._inbox: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="flue-postgres", daemon=True).start()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        self._inbox.put((job := Future[T](), work))
        return job

    def cut(self) -> None:
        """Make the thread give up on a server that does not answer."""
        with suppress(Exception), socket.socket(fileno=os.dup(self._connection.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)

    def stop(self) -> Future[None]:
        job = self.submit(self._disconnect)
        self._inbox.put(None)
        return job

    def lock(self, name: str) -> bool:
        def take(execute: Execute) -> bool:
            if execute(f"SELECT pg_try_advisory_lock({_KEY})", {"name": name})[0][0]:
                self._held.add(name)
            return name in self._held

        return self.transact(take, repeatable=True)

    def unlock(self, name: str) -> None:
        def release(execute: Execute) -> None:
            execute(f"SELECT pg_advisory_unlock({_KEY})", {"name": name})
            self._held.remove(name)

        if name in self._held:
            try:
                self.transact(release, lock=name)
            except Exception:
                self._disconnect()

    def transact(self, work: Callable[[Execute], T], *, lock: str | None = None, repeatable: bool = False) -> T:
        """A lock's work uses only the connection that took the lock, so an owner that has lost it cannot write."""
        if lock and lock not in self._held:
            raise ConnectionLost("this run no longer owns its conversation")
        if self._connection:
            try:
                return self._attempt(work)
            except ConnectionLost:
                if lock or not repeatable:
                    raise
        self._connect()
        return self._attempt(work)

    def _serve(self) -> None:
        while True:
            try:
                if not (item := self._inbox.get(timeout=HEARTBEAT_SECONDS if self._connection else None)):
                    return
            except queue.Empty:
                self._idle()
                continue
            job, work = item
            if job.set_running_or_notify_cancel():
                try:
                    job.set_result(work())
                except BaseException as error:
                    job.set_exception(error)

    def _idle(self) -> None:
        if not self._held:
            self._disconnect()
            return
        with suppress(Exception):  # the owners hear of it at their next write
            self._attempt(lambda execute: None)

    def _attempt(self, work: Callable[[Execute], T]) -> T:
        if not self._pinned:
            self._control("BEGIN ISOLATION LEVEL READ COMMITTED")
        try:
            value = work(self._execute)
        except BaseException as error:
            self._end("ROLLBACK", error)
            raise
        self._end("COMMIT")
        return value

    def _end(self, verb: str, cause: BaseException | None = None) -> None:
        # A pooler lends our session, locks and all, to another client between transactions, so we leave no gap.
        # The chained transaction is empty: it holds no row, table or snapshot.
        self._pinned = self._pooled and bool(self._held)
        chain = f" AND CHAIN; SET LOCAL idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s'"
        self._control(verb + chain if self._pinned else verb, cause)

    def _control(self, command: str, cause: BaseException | None = None) -> None:
        try:
            self._cursor.execute(command)
        except self._engine.dialect.loaded_dbapi.Error as error:
            self._disconnect()
            raise ConnectionLost(cause or error) from None

    def _execute(self, statement: str, parameters: Mapping[str, Any] = {}, /) -> Sequence[Row]:
        self._cursor.execute(_compiled(statement, self._engine.dialect), parameters)
        return self._cursor.fetchall() if self._cursor.description else []

    def _connect(self) -> None:
        lent = self._engine.raw_connection()
        connection: Any = lent.driver_connection
        lent.detach()  # neither our settings nor our locks may reach the application's pool
        self._connection, self._descriptor, self._cursor = connection, connection.fileno(), connection.cursor()
        lock_descriptors.add(self._descriptor)
        try:
            connection.rollback()
            connection.autocommit = True
            if self._engine.driver == "psycopg":
                connection.prepare_threshold = None  # poolers lose prepared statements
            # A pooler makes up the process id that it announces.
            self._pooled = self._execute("SELECT pg_backend_pid()")[0][0] != connection.info.backend_pid
            if not self._pooled:
                self._control(
                    f"SET tcp_keepalives_idle = {SILENCE_SECONDS // 2}; SET tcp_keepalives_count = 3;"
                    f" SET tcp_keepalives_interval = {SILENCE_SECONDS // 6};"
                    f" SET tcp_user_timeout = '{SILENCE_SECONDS}s'"
                )
        except BaseException:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        connection, self._connection, self._pinned = self._connection, None, False
        self._held.clear()
        if connection:
            lock_descriptors.discard(self._descriptor)
            connection.close()  # without a rollback, so that a pooler ends the session too


@lru_cache(256)
def _compiled(statement: str, dialect: Dialect) -> str:
    return str(text(statement).compile(dialect=dialect))

"""One connection to PostgreSQL and the advisory locks that it holds, served by a thread of its own."""

import os
import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Engine, QueuePool
from sqlalchemy.exc import DBAPIError

from flue.store.database import Execute, T
from flue.store.locks import lock_descriptors
from flue.store.statements import executor

HEARTBEAT_SECONDS = 10.0
SILENCE_SECONDS = 60
"""After this long without a sign of the client, the server ends the connection, and its locks with it."""

# The table's oid makes the locks of two stores in one database differ.
_LOCK_KEY = "hashtextextended(:name, CAST(CAST('flue_records' AS regclass) AS bigint))"


class ConnectionLost(Exception):
    pass


class PostgresConnection:
    """Borrows a connection from the Engine's pool at the first transaction, and gives it back when idle or stopped.

    All methods but `submit`, `cut` and `stop` run on its own thread.
    """

    def __init__(self, engine: Engine, *, is_users_engine: bool) -> None:
        self._engine = engine
        self._is_users_engine = is_users_engine
        self._connection: Connection | None = None
        self._driver: Any = None
        self._descriptor = -1
        self._prepare_threshold: int | None = None
        self._behind_pooler = False
        self._held: set[str] = set()
        self._inbox: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="flue-postgres", daemon=True).start()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        job = Future[T]()
        self._inbox.put((job, work))
        return job

    def cut(self) -> None:
        """Make the thread give up on a server that does not answer."""
        with suppress(Exception), socket.socket(fileno=os.dup(self._driver.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)

    def stop(self) -> Future[None]:
        job = self.submit(self._give_back)
        self._inbox.put(None)
        return job

    def lock(self, name: str) -> bool:
        def take(execute: Execute) -> bool:
            ((taken,),) = execute(f"SELECT pg_try_advisory_lock({_LOCK_KEY})", {"name": name})
            if taken:
                self._held.add(name)
            return bool(taken)

        return name in self._held or self.transact(take, repeatable=True)

    def unlock(self, name: str) -> None:
        def release(execute: Execute) -> None:
            execute(f"SELECT pg_advisory_unlock({_LOCK_KEY})", {"name": name})
            self._held.remove(name)

        if name in self._held:
            try:
                self.transact(release, lock=name)
            except Exception:
                self._discard()

    def transact(self, work: Callable[[Execute], T], *, lock: str | None = None, repeatable: bool = False) -> T:
        """Work under a lock uses only the connection that took it, so an owner that has lost its lock cannot write.

        `repeatable` work is tried again if the connection turns out to have been closed.
        """
        if lock and lock not in self._held:
            raise ConnectionLost("this run no longer owns its conversation")
        if self._connection:
            try:
                return self._attempt(self._connection, work)
            except ConnectionLost:
                if lock or not repeatable:
                    raise
        try:
            connection = self._borrow()
        except ConnectionLost:  # it had died in the pool, and SQLAlchemy now replaces all that are as old
            connection = self._borrow()
        return self._attempt(connection, work)

    def _serve(self) -> None:
        while True:
            try:
                item = self._inbox.get(timeout=HEARTBEAT_SECONDS if self._connection else None)
            except queue.Empty:
                self._on_idle()
                continue
            if item is None:
                return
            job, work = item
            if job.set_running_or_notify_cancel():
                try:
                    job.set_result(work())
                except BaseException as error:
                    job.set_exception(error)

    def _on_idle(self) -> None:
        if not self._held:
            self._give_back()
            return
        with suppress(Exception):  # the owners learn of a failure at their next write
            self.transact(lambda execute: execute("SELECT 1"))

    def _attempt(self, connection: Connection, work: Callable[[Execute], T]) -> T:
        try:
            value = work(executor(connection))
        except BaseException as error:
            self._end_transaction(connection, error)
            raise
        self._end_transaction(connection, None)
        return value

    def _end_transaction(self, connection: Connection, failure: BaseException | None) -> None:
        """Commit, or after a `failure` roll back."""
        try:
            if connection.invalidated:
                raise ConnectionLost
            if self._behind_pooler and self._held:
                # Between transactions a pooler lends our session, locks and all, to another client, so we leave no
                # gap. The chained transaction is empty: it holds no row, table or snapshot.
                connection.exec_driver_sql(
                    f"{'ROLLBACK' if failure else 'COMMIT'} AND CHAIN;"
                    f" SET LOCAL idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s'"
                )
            elif failure:
                connection.rollback()
            else:
                connection.commit()
        except (DBAPIError, ConnectionLost) as error:
            self._discard()
            cause = failure or error
            raise ConnectionLost(getattr(cause, "orig", cause)) from None

    def _borrow(self) -> Connection:
        connection = self._connection = self._engine.connect()
        self._driver = connection.connection.driver_connection
        try:
            self._descriptor = self._driver.fileno()
            lock_descriptors.add(self._descriptor)
            connection.execution_options(isolation_level="READ COMMITTED")
            if self._engine.driver == "psycopg":
                self._prepare_threshold = self._driver.prepare_threshold
                self._driver.prepare_threshold = None  # poolers lose prepared statements
            self._attempt(connection, self._set_up_session)
            pool = self._engine.pool
            if self._is_users_engine and isinstance(pool, QueuePool) and pool.checkedout() >= pool.size():
                connection.detach()  # a tool may need the pool's last connection while its run holds ours
        except BaseException:
            self._discard()
            raise
        return connection

    def _set_up_session(self, execute: Execute) -> None:
        ((server_pid,),) = execute("SELECT pg_backend_pid()")
        self._behind_pooler = server_pid != self._driver.info.backend_pid  # a pooler announces a made-up process id
        if not self._behind_pooler:
            execute("; ".join(f"SET {name} = {value}" for name, value in _keepalive_settings().items()))

    def _give_back(self) -> None:
        """Neither our locks nor our settings may reach the pool's next user."""
        connection = self._connection
        if connection is None or self._held or not self._is_users_engine:
            self._discard()
            return
        try:
            if not self._behind_pooler:
                reset = "; ".join(f"RESET {name}" for name in _keepalive_settings())
                self._attempt(connection, lambda execute: execute(reset))
            if self._engine.driver == "psycopg":
                self._driver.prepare_threshold = self._prepare_threshold
        except Exception:
            self._discard()
            return
        self._forget()
        connection.close()

    def _discard(self) -> None:
        """Close the connection without a rollback, so that a pooler ends the session and its locks too."""
        connection = self._connection
        driver = self._driver
        if connection:
            self._forget()
            connection.invalidate()
            driver.close()  # `invalidate` leaves a detached connection open
            connection.close()

    def _forget(self) -> None:
        lock_descriptors.discard(self._descriptor)
        self._connection = self._driver = None
        self._held.clear()


def _keepalive_settings() -> dict[str, int]:
    return {
        "tcp_keepalives_idle": SILENCE_SECONDS // 2,
        "tcp_keepalives_interval": SILENCE_SECONDS // 6,
        "tcp_keepalives_count": 3,
        "tcp_user_timeout": SILENCE_SECONDS * 1000,
    }

"""PostgreSQL, through a SQLAlchemy Engine: a few connections, shared by any number of runs."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from flue._util.concurrency import call_on, uninterrupted, wait_at_most
from flue._util.text import one_line
from flue.errors import FlueError
from flue.store.database import PATIENCE_SECONDS, Execute, T, overtaken, unavailable
from flue.store.link import ConnectionLost, Link

MAX_LINKS = 8
_LOCKS_PER_LINK = 8  # before another is opened
_GRACE_SECONDS = 0.4  # for each of the three things that a stopped run waits for: a commit, its unlock and the close


class PostgresDatabase:
    dialect: Literal["sqlite", "postgresql"] = "postgresql"
    shared = True

    def __init__(self, engine: Engine, location: str) -> None:
        self.location, self._engine = location, engine
        self._links = [Link(engine)]
        self._link_of: dict[str, Link] = {}
        """For each lock that is held or being asked for."""
        self._taken: set[str] = set()
        self._in_doubt: set[str] = set()
        """Locks under which a write was given up, and may yet be committed."""

    async def transact(self, work: Callable[[Execute], T], *, write: bool, lock: str | None = None) -> T:
        lock = lock if lock in self._taken else None
        if lock in self._in_doubt:
            raise self._silent()
        link = self._link_of[lock] if lock else self._links[0]
        job = link.submit(lambda: link.transact(work, lock=lock, repeatable=not write))
        try:
            return await self._answer(link, job, finish=write)
        finally:
            if write and lock and (job.cancelled() or not job.done()):
                self._in_doubt.add(lock)

    async def sync(self) -> None:
        """The server has done that at each commit."""

    async def scrub(self) -> None:
        """That is for the server's vacuum."""

    async def lock(self, name: str) -> bool:
        link = self._link_of[name] = self._link_of.get(name) or self._least_busy()
        if await self._answer(link, link.submit(lambda: link.lock(name))):
            self._taken.add(name)
        return name in self._taken

    async def unlock(self, name: str) -> None:
        self._taken.discard(name)
        self._in_doubt.discard(name)
        if link := self._link_of.pop(name, None):
            await _wait(link.submit(lambda: link.unlock(name)), _GRACE_SECONDS)

    async def close(self) -> None:
        try:
            await asyncio.gather(*(_wait(link.stop(), _GRACE_SECONDS) for link in self._links))
        finally:
            for link in self._links:
                link.cut()

    def _least_busy(self) -> Link:
        load = Counter(self._link_of.values())
        link = min(self._links, key=load.__getitem__)
        if load[link] >= _LOCKS_PER_LINK and len(self._links) < MAX_LINKS:
            self._links.append(link := Link(self._engine))
        return link

    async def _answer(self, link: Link, job: Future[T], *, finish: bool = False) -> T:
        """With `finish`, a cancel leaves the job a moment to end, and then lands at the caller's next await."""
        try:
            await _wait(job, PATIENCE_SECONDS)
        except asyncio.CancelledError:
            if finish:
                await uninterrupted(_wait(job, _GRACE_SECONDS))
            if not (finish and job.done() and (task := asyncio.current_task())):
                job.cancel()
                raise
            task.uncancel()
            task.cancel()
        if not job.done():
            if not job.cancel():
                link.cut()
            raise self._silent()
        return self._outcome(job)

    def _outcome(self, job: Future[T]) -> T:
        driver = self._engine.dialect.loaded_dbapi
        try:
            return job.result()
        except ConnectionLost as error:
            remedy = "What was stored is kept; run again when the server is back"
            raise unavailable(self.location, f"lost its connection ({one_line(str(error), 200)})", remedy) from None
        except (driver.Error, SQLAlchemyError, UnicodeError) as error:
            if isinstance(error, driver.IntegrityError):
                raise overtaken(self.location) from None
            reason = one_line(str(getattr(error, "orig", error)), 300).rstrip(".")
            raise unavailable(self.location, f"cannot be used: {reason}") from None

    def _silent(self) -> FlueError:
        return unavailable(self.location, "does not answer", "Check the server, and the size of any pool before it")


async def _wait(job: Future[Any], seconds: float) -> None:
    """Until the job ends or the time is up. The job goes on in any case."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    job.add_done_callback(lambda _: call_on(loop, ended.set))
    await wait_at_most(seconds, ended)

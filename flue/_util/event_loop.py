"""An event loop that outlives one call from sync code, so that async clients can be used again."""

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")

_HANDOVER_SECONDS = 0.01


class KeptLoop:
    """The loop runs on the calling thread. When several threads call at once, one of them runs it for all."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._driving = threading.Lock()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C cancels `work`, lets it clean up, and is then raised."""
        done = threading.Event()
        started: list[asyncio.Task[T]] = []

        def start() -> None:
            started.append(self._loop.create_task(work))
            started[0].add_done_callback(lambda _: done.set())

        async def wait() -> T:
            return await started[0]

        self._loop.call_soon_threadsafe(start)
        try:
            while not self._driving.acquire(blocking=False):
                if done.wait(_HANDOVER_SECONDS):
                    return started[0].result()
        except KeyboardInterrupt:
            self._loop.call_soon_threadsafe(lambda: started[0].cancel())
            raise
        try:
            return self._runner.run(wait(), context=contextvars.copy_context())
        finally:
            self._driving.release()

    def run_and_close(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            self.run(work)
        finally:
            self.close()

    def close(self) -> None:
        self._runner.close()


_spare: list[KeptLoop] = []
_inherited: list[KeptLoop] = []
"""The parent's loops in a forked child. They are kept here so that the garbage collector does not close them."""


@contextmanager
def borrowed_loop() -> Iterator[KeptLoop]:
    """Calls that follow one another get the same loop. Calls at the same time get one each."""
    loop = None
    with suppress(IndexError):
        loop = _spare.pop()
    loop = loop or KeptLoop()
    try:
        yield loop
    finally:
        _spare.append(loop)


def _set_aside_in_child() -> None:
    # A forked child shares the parent's selector, so it must neither use nor close these loops.
    _inherited.extend(_spare)
    _spare.clear()


@atexit.register
def _close_spare_loops() -> None:
    while _spare:
        with suppress(RuntimeError):  # no thread can be started at exit to shut an executor down
            _spare.pop().close()


os.register_at_fork(after_in_child=_set_aside_in_child)

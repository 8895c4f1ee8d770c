"""Blocking work that never holds up the event loop or the exit, and work that a cancel must not tear."""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

T = TypeVar("T")

_CLEAN_UP_SECONDS = 0.7

# The standard executors join their threads at exit, so a stuck tool would keep the process alive.
_idle: list[queue.SimpleQueue[Callable[[], Callable[[], None]]]] = []
os.register_at_fork(after_in_child=_idle.clear)


def _serve(inbox: queue.SimpleQueue[Callable[[], Callable[[], None]]]) -> None:
    while True:
        report = inbox.get()()
        _idle.append(inbox)
        report()
        del report


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Call `function` on a daemon thread, in the current context. Cancelling abandons the call."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()

    def work() -> Callable[[], None]:
        try:
            value = context.run(function)
        except BaseException as error:
            # A future cannot carry StopIteration.
            failure = RuntimeError(repr(error)) if isinstance(error, StopIteration) else error
            return lambda: call_on(loop, lambda: None if future.done() else future.set_exception(failure))
        return lambda: call_on(loop, lambda: None if future.done() else future.set_result(value))

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="flue-worker", daemon=True).start()
    inbox.put(work)
    return future


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Schedule `callback` from any thread, unless the loop has ended."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async. It cannot swallow a cancel of the caller."""
    if inspect.iscoroutinefunction(function):
        value = function(*args, **kwargs)
    else:
        value = await in_thread(lambda: function(*args, **kwargs))
    return await _in_own_task(value) if inspect.isawaitable(value) else value


async def _in_own_task(work: Awaitable[T]) -> T:
    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            return await work, None
        except BaseException as error:  # a SystemExit that left the task would stop the whole event loop
            return None, error

    task = asyncio.ensure_future(guarded())
    try:
        value, error = await asyncio.shield(task)
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)
        raise
    if error:
        raise error
    return cast(T, value)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish `work` even if this task is cancelled; the cancel then lands at the next await."""
    future, task = asyncio.ensure_future(work), asyncio.current_task()
    cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled and task:
        task.uncancel()
        task.cancel()
    return future.result()

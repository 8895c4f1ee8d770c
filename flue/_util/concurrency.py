"""Blocking work that never holds up the event loop or the exit, and work that a cancel must not tear."""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

T = TypeVar("T")

_CLEAN_UP_SECONDS = 0.7
_IDLE_SECONDS = 30.0

# The standard executors join their threads at exit, so a stuck tool would keep the process alive.
_Inbox = queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]]
_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Call `function` on a daemon thread, in the current context. Cancelling abandons the call."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="flue-worker", daemon=True).start()
    inbox.put((partial(contextvars.copy_context().run, function), future))
    return future


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            _serve_one(inbox)
        except queue.Empty:
            with suppress(ValueError):  # it has just been given work
                return _idle.remove(inbox)


def _serve_one(inbox: _Inbox) -> None:
    function, future = inbox.get(timeout=_IDLE_SECONDS)
    try:
        settle = partial(future.set_result, function())
    except StopIteration as error:  # which a future cannot carry
        settle = partial(future.set_exception, RuntimeError(repr(error)))
    except BaseException as error:
        settle = partial(future.set_exception, error)
    _idle.append(inbox)  # first, so that the caller's next call finds this thread free
    call_on(future.get_loop(), lambda: future.done() or settle())


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Schedule `callback` from any thread, unless the loop has ended."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


async def wait_at_most(seconds: float | None, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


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


def is_our_cancel(error: BaseException) -> bool:
    """A user's function may leak the cancel of some task of its own, which is its failure and not the run's end."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and (task is None or task.cancelling() > 0)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish `work` even if this task is cancelled; the cancel then lands at the next await."""
    future, task = asyncio.ensure_future(work), asyncio.current_task()
    cancel: asyncio.CancelledError | None = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel and task:
        task.uncancel()
        task.cancel(*cancel.args)  # anyio knows its own by their message
    return future.result()

"""Blocking work that never holds up the event loop or the exit, and work that a cancel must not cut short."""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from types import MappingProxyType
from typing import Any, TypeVar, cast

T = TypeVar("T")

_CLEAN_UP_SECONDS = 0.7
_IDLE_SECONDS = 30.0

_Job = tuple[Callable[[], Any], asyncio.Future[Any]]
_Inbox = queue.SimpleQueue[_Job | None]

# These threads are our own because the standard executors join theirs at exit, so a stuck tool would block the exit.
_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)

_waiting_threads = contextvars.ContextVar[Mapping[int | None, _Inbox]]("waiting_threads", default=MappingProxyType({}))
"""The threads that are blocked in `wait_from_thread` until the current task ends. They take its jobs meanwhile."""

before_sync_call = contextvars.ContextVar[Callable[[], None]]("before_sync_call", default=lambda: None)
"""Called before a user's sync function starts. It may keep the GIL for ever, so this can be the last code to run."""


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Call `function` on a daemon thread, in the current context. Cancelling abandons the call."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve_pool, args=(inbox,), name="flue-worker", daemon=True).start()
    return _post(inbox, function)


def in_background(function: Callable[[], T]) -> "Future[T]":
    """`in_thread` for code that has no event loop yet."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class DedicatedThread:
    """One thread for a series of calls, as a `sqlite3` connection needs."""

    def __init__(self) -> None:
        self._inbox: _Inbox = queue.SimpleQueue()
        self._thread = threading.Thread(target=_serve, args=(self._inbox,), name="flue-resources", daemon=True)
        self._thread.start()

    def call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        return _post(_waiting_threads.get().get(self._thread.ident, self._inbox), function)

    def stop(self) -> None:
        self._inbox.put(None)


def wait_from_thread(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the loop of another thread, and block until it ends."""
    inbox: _Inbox = queue.SimpleQueue()
    token = _waiting_threads.set({**_waiting_threads.get(), threading.get_ident(): inbox})
    try:
        future = asyncio.run_coroutine_threadsafe(work, loop)
    finally:
        _waiting_threads.reset(token)
    future.add_done_callback(lambda _: inbox.put(None))
    _serve(inbox)
    return future.result()


def on_waiting_thread(thread_id: int, function: Callable[[], T]) -> asyncio.Future[T]:
    """Call `function` on that thread if it is waiting for the current task, and otherwise on a worker thread."""
    inbox = _waiting_threads.get().get(thread_id)
    return _post(inbox, function) if inbox else in_thread(function)


def _post(inbox: _Inbox, function: Callable[[], T]) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    inbox.put((partial(contextvars.copy_context().run, function), future))
    return future


def _serve(inbox: _Inbox) -> None:
    while job := inbox.get():
        _, future = job
        if not future.cancelled():
            _do(job)


def _serve_pool(inbox: _Inbox) -> None:
    while True:
        try:
            # The thread is marked idle before it reports, so that the caller's next call finds it free.
            _do(cast(_Job, inbox.get(timeout=_IDLE_SECONDS)), before_reporting=lambda: _idle.append(inbox))
        except queue.Empty:
            with suppress(ValueError):  # the thread has just been given work, so it must stay
                _idle.remove(inbox)
                return


def _do(job: _Job, before_reporting: Callable[[], None] = lambda: None) -> None:
    function, future = job
    try:
        report = partial(future.set_result, function())
    except StopIteration as error:  # which a future cannot carry
        report = partial(future.set_exception, RuntimeError(repr(error)))
    except BaseException as error:
        report = partial(future.set_exception, error)
    before_reporting()
    call_on(future.get_loop(), lambda: future.done() or report())


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Schedule `callback` from any thread, unless the loop has ended."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def wait_at_most(seconds: float | None, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


RunInThread = Callable[[Callable[[], Any]], Awaitable[Any]]


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async. It cannot swallow a cancel of the caller."""
    return await invoke_on(in_thread, partial(function, *args, **kwargs))


async def invoke_on(thread: RunInThread, function: Callable[[], Any]) -> Any:
    """`invoke`, with a choice of the thread for a sync function."""
    if inspect.iscoroutinefunction(function):
        value = function()
    else:
        before_sync_call.get()()
        value = await thread(function)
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
    """Whether the run is being cancelled. A `CancelledError` from a task of the user's own is just a failure."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and (task is None or task.cancelling() > 0)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish `work` even if this task is cancelled. The cancel is then raised at the next await."""
    future = asyncio.ensure_future(work)
    cancel: asyncio.CancelledError | None = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel and (task := asyncio.current_task()):
        task.uncancel()
        task.cancel(*cancel.args)  # anyio recognizes its own cancels by their message
    return future.result()

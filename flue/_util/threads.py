"""Lets the threads and thread pools that the user's code starts find the context in which they were started.

Python gives a new thread an empty context. Without this, `flue.run` in a tool's own `ThreadPoolExecutor` would not
find the run that it must join, and would escape that run's limits and approval. Tracing libraries wrap the same two
methods for the same reason. The user's own context variables are not copied into the thread.
"""

import contextvars
import functools
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from flue._util.concurrency import before_sync_call

T = TypeVar("T")


class InheritedVariable(Generic[T]):
    """A context variable whose value also reaches the threads and pool jobs that are started while it is set."""

    def __init__(self, name: str) -> None:
        self._variable = contextvars.ContextVar[T | None](name, default=None)
        self._thread_contexts: WeakKeyDictionary[threading.Thread, contextvars.Context] = WeakKeyDictionary()
        self._is_installed = False

    def set(self, value: T | None) -> contextvars.Token[T | None]:
        if not self._is_installed:
            self._wrap_threads()
        return self._variable.set(value)

    def reset(self, token: contextvars.Token[T | None]) -> None:
        self._variable.reset(token)

    def get(self) -> T | None:
        context = self.context()
        return context.get(self._variable) if context else None

    def context(self) -> contextvars.Context | None:
        """A copy of the context that has the value: the current one, or the one that started this thread's work."""
        if self._variable.get() is not None:
            return contextvars.copy_context()
        context = self._thread_contexts.get(threading.current_thread())
        return context.copy() if context else None

    def _wrap_threads(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._is_installed = True
        start = threading.Thread.start
        submit: Callable[..., Any] = ThreadPoolExecutor.submit

        @functools.wraps(start)
        def start_thread(thread: threading.Thread) -> None:
            # flue's own threads serve many runs, and get a context with each job.
            if not thread.name.startswith("flue-") and (context := self.context()):
                self._thread_contexts[thread] = context
                if "waitpid" not in thread.name:  # with which Python 3.11's asyncio waits for a child process
                    _announce_sync_call()
            start(thread)

        @functools.wraps(submit)
        def submit_job(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if context := self.context():
                _announce_sync_call()
            return submit(pool, self._run_job, context, functools.partial(function, *args, **kwargs))

        threading.Thread.start = start_thread  # type: ignore[method-assign,assignment]
        ThreadPoolExecutor.submit = submit_job  # type: ignore[method-assign,assignment]

    def _run_job(self, context: contextvars.Context | None, job: Callable[[], Any]) -> Any:
        thread = threading.current_thread()
        self._thread_contexts.pop(thread, None)  # a pool's thread works for whoever submitted the job
        if context:
            self._thread_contexts[thread] = context
        try:
            return job()
        finally:
            self._thread_contexts.pop(thread, None)


def _announce_sync_call() -> None:
    """Async code is handing sync code to a thread. Code on any other thread has been announced already."""
    if threading.current_thread() is threading.main_thread():
        before_sync_call.get()()

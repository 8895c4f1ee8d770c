"""A context variable that also reaches the threads and thread pools that the user's code starts.

Python gives a new thread an empty context. Without this, `flue.run` in a tool's own `ThreadPoolExecutor` would not
find the run that it must join, and would escape that run's limits and approval. Tracing libraries wrap the same two
methods for the same reason.
"""

import contextvars
import functools
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")


class InheritedValue(Generic[T]):
    def __init__(self, name: str) -> None:
        self._variable = contextvars.ContextVar[T | None](name)
        self._thread_contexts: WeakKeyDictionary[threading.Thread, contextvars.Context] = WeakKeyDictionary()
        self._is_installed = False

    def set(self, value: T | None) -> contextvars.Token[T | None]:
        if not self._is_installed:
            self._install()
        return self._variable.set(value)

    def reset(self, token: contextvars.Token[T | None]) -> None:
        self._variable.reset(token)

    def get(self) -> T | None:
        return self._variable.get(None)

    def origin(self) -> contextvars.Context | None:
        """A copy of the context in which the value was set, if this thread's work was started under one."""
        context = self._thread_contexts.get(threading.current_thread())
        return context.copy() if context else None

    def _install(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._is_installed = True
        start = threading.Thread.start
        submit: Callable[..., Any] = ThreadPoolExecutor.submit

        @functools.wraps(start)
        def start_thread(thread: threading.Thread) -> None:
            if not thread.name.startswith("flue-") and (context := self._current_context()):
                self._thread_contexts[thread] = context
            start(thread)

        @functools.wraps(submit)
        def submit_job(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return submit(pool, self._run_job, self._current_context(), functools.partial(function, *args, **kwargs))

        threading.Thread.start = start_thread  # type: ignore[method-assign,assignment]
        ThreadPoolExecutor.submit = submit_job  # type: ignore[method-assign,assignment]

    def _current_context(self) -> contextvars.Context | None:
        return contextvars.copy_context() if self.get() else self.origin()

    def _run_job(self, context: contextvars.Context | None, job: Callable[[], Any]) -> Any:
        thread = threading.current_thread()
        self._thread_contexts.pop(thread, None)  # a pool's thread works for whoever submitted the job
        if context:
            self._thread_contexts[thread] = context
        try:
            return job()
        finally:
            self._thread_contexts.pop(thread, None)

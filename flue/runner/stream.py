"""A run's events as an async iterator."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic, Self, TypeVar

from flue.envelope import Result
from flue.errors import FlueError
from flue.events import Event, Listener, Settled

T = TypeVar("T")


class RunStream(Generic[T]):
    """Enter it with `async with`, read the events with `async for`, and then take `result`.

    A run that does not complete raises its `FlueError` after the last event. Leaving the loop early aborts the run.
    """

    _task: "asyncio.Future[Result[T]]"

    def __init__(self, start: Callable[[Listener], Awaitable[Result[Any]]], on_event: Listener | None) -> None:
        self._start = start
        self._on_event = on_event
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._was_read = False
        self._has_settled = False

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()

        def listen(event: Event) -> None:
            self._has_settled |= isinstance(event, Settled)
            if self._on_event:
                self._on_event(event)
            loop.call_soon_threadsafe(self._events.put_nowait, event)  # a nested run may be on another loop

        self._task = asyncio.ensure_future(self._start(listen))
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not (error or self._was_read):
            await self._task  # the caller wants only the result
            return
        if not self._has_settled:  # else the work is over, and the task is only closing the store
            self._task.cancel()
        await asyncio.wait([self._task])
        failure = None if self._task.cancelled() else self._task.exception()
        if failure and not error:
            raise failure

    async def __aiter__(self) -> AsyncIterator[Event]:
        if not hasattr(self, "_task"):
            raise FlueError(
                "usage_error", "the stream has not been entered; write `async with flue.stream(...) as run`"
            )
        self._was_read = True
        while event := await self._events.get():
            yield event
        self._events.put_nowait(None)  # a second loop over the stream must end too
        self._task.result()

    @property
    def result(self) -> Result[T]:
        if not self._task.done() or self._task.cancelled():
            raise FlueError("usage_error", "the run has no result yet; read all its events with `async for` first")
        return self._task.result()

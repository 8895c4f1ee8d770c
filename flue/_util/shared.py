"""Async context managers that are opened at their first use, and closed together."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class _Holder(NamedTuple):
    """The task that keeps one context open."""

    task: asyncio.Task[None]
    value: asyncio.Future[Any]
    release: asyncio.Event


class SharedContexts:
    """Each context runs in a task of its own, because libraries such as anyio must enter and exit in the same task."""

    def __init__(self) -> None:
        self._holders: dict[Hashable, _Holder] = {}

    @property
    def is_empty(self) -> bool:
        return not self._holders

    async def get(self, key: Hashable, factory: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """The value of the context with this key. If opening it fails, the next call tries again."""
        if key not in self._holders or self._holders[key].task.done():
            opened = asyncio.get_running_loop().create_future()
            release = asyncio.Event()
            self._holders.pop(key, None)  # so that the order stays that of opening
            self._holders[key] = _Holder(asyncio.create_task(_hold(factory, opened, release)), opened, release)
        value: T = await asyncio.shield(self._holders[key].value)
        return value

    async def close(self) -> None:
        """Close every context, the newest first. Raises the first error, once all are closed."""
        errors = []
        while self._holders:
            _, (task, opened, release) = self._holders.popitem()
            release.set()
            if not opened.done():
                task.cancel()
            if not task.done():  # else it failed to open, or its event loop has ended
                await asyncio.wait([task])
            if not task.cancelled() and (error := task.exception()):
                errors.append(error)
        if errors:
            raise errors[0]


async def _hold(
    factory: Callable[[], AbstractAsyncContextManager[Any]], opened: asyncio.Future[Any], release: asyncio.Event
) -> None:
    try:
        async with factory() as value:
            opened.set_result(value)
            await release.wait()
    except Exception as error:
        if opened.done():
            raise
        opened.set_exception(error)
    finally:
        opened.cancel()

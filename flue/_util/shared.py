"""Async context managers that are opened at their first use, and closed together."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

T = TypeVar("T")


class SharedContexts:
    """Each context runs in a task of its own, because libraries such as anyio must enter and exit in the same task."""

    def __init__(self) -> None:
        self._values: dict[Hashable, asyncio.Future[Any]] = {}
        self._holders: list[tuple[asyncio.Task[None], asyncio.Future[Any], asyncio.Event]] = []

    @property
    def is_empty(self) -> bool:
        return not self._holders

    async def get(self, key: Hashable, factory: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """The value of the context with this key. If opening it fails, the next call tries again."""
        if key not in self._values:
            self._values[key] = asyncio.get_running_loop().create_future()
            release = asyncio.Event()
            self._holders.append((asyncio.create_task(self._hold(key, factory, release)), self._values[key], release))
        value: T = await asyncio.shield(self._values[key])
        return value

    async def close(self) -> None:
        """Close every context, the newest first. Raises the first error, once all are closed."""
        errors = []
        while self._holders:
            holder, opened, release = self._holders.pop()
            release.set()
            if not opened.done():
                holder.cancel()
            if not holder.done():  # else it failed to open, or its event loop has ended
                await asyncio.wait([holder])
            if not holder.cancelled() and (error := holder.exception()):
                errors.append(error)
        self._values.clear()
        if errors:
            raise errors[0]

    async def _hold(
        self, key: Hashable, factory: Callable[[], AbstractAsyncContextManager[Any]], release: asyncio.Event
    ) -> None:
        opened = self._values[key]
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
            self._values.pop(key, None)

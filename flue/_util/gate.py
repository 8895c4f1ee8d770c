"""A queue in front of concurrent work, for cost limits and rate limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from flue._util.concurrency import wait_at_most


class Gate:
    """Work runs inside `passage()`. A subclass overrides `delay` to hold it back."""

    def __init__(self) -> None:
        self.under_way = 0
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    def delay(self) -> float | None:
        """Seconds until the next piece of work may start, or None if another must end first."""
        return 0

    def look_again(self) -> None:
        """Call this when `delay` may give another answer."""
        self._changed.set()

    @asynccontextmanager
    async def passage(self) -> AsyncIterator[None]:
        async with self._queue:
            while (delay := self.delay()) != 0:
                self._changed.clear()
                await wait_at_most(delay, self._changed)
        self.under_way += 1
        try:
            yield
        finally:
            self.under_way -= 1
            self.look_again()

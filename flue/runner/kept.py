"""What a Runner keeps open from one run to the next."""

import asyncio
from contextlib import AsyncExitStack

from flue._util.concurrency import in_thread
from flue._util.event_loop import KeptLoop
from flue._util.shared import SharedContexts
from flue.runtime.resources import Resources
from flue.store.store import Store


class LoopBound:
    """What a Runner keeps for one event loop, because async clients and locks work only on the loop that made them."""

    def __init__(self) -> None:
        self.shared = SharedContexts()
        self.resources = Resources({})
        self.opening_store = asyncio.Lock()

    async def close(self) -> None:
        try:
            await self.resources.close()
        finally:
            await self.shared.close()


class KeptOpen:
    """What a Runner keeps open between its runs, in one process."""

    def __init__(self) -> None:
        self.stores: dict[object, Store] = {}
        self.store_stack = AsyncExitStack()
        self.own_loop: KeptLoop | None = None
        """The loop for calls from sync code."""
        self._by_loop: dict[asyncio.AbstractEventLoop, LoopBound] = {}

    def for_this_loop(self) -> LoopBound:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            self._by_loop[loop] = LoopBound()
        return self._by_loop[loop]

    async def forget_ended_loops(self) -> None:
        """`asyncio.run` has closed what was opened on them, but a thread for sync resources may be left."""
        for loop in list(self._by_loop):
            if loop.is_closed() and (bound := self._by_loop.pop(loop, None)):
                await bound.close()

    async def close(self) -> None:
        async with self.store_stack:
            try:
                await self._close_this_loop()
            finally:
                if own_loop := self.own_loop:
                    await in_thread(lambda: own_loop.run_and_close(self._close_this_loop()))
                await self.forget_ended_loops()

    async def _close_this_loop(self) -> None:
        await self.for_this_loop().close()

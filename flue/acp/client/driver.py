"""An ACP harness in place of the model loop."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from flue.acp.client.launch import plan_launch, start
from flue.runtime.run import Strand


@asynccontextmanager
async def harness_driver(strand: Strand) -> AsyncIterator[tuple[str, Callable[[], Awaitable[None]]]]:
    """Start the agent's harness. Gives what stands for the model's name, and the work to do once admitted."""
    launch = plan_launch(strand)
    async with AsyncExitStack() as afterwards, AsyncExitStack() as process:
        peer = await start(launch, strand, process)

        # Imported only now, while the harness boots.
        from flue.acp.client.link import Link
        from flue.acp.client.work import Work

        link = Link(peer, launch.preset.name)
        afterwards.push_async_callback(link.close)
        yield launch.label, Work(strand, link, launch, hang_up=process.aclose).drive

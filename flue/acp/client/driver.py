"""An ACP harness in place of the model loop."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from flue.acp.client.launch import plan_launch, start
from flue.runtime.run import AgentRun, Driver


@asynccontextmanager
async def open_harness(agent_run: AgentRun) -> AsyncIterator[Driver]:
    """Start the agent's harness."""
    agent_run.can_wait = False  # the harness holds the call, and ends with this process
    launch = plan_launch(agent_run)
    async with AsyncExitStack() as afterwards, AsyncExitStack() as process:
        peer = await start(launch, agent_run, process)

        # Imported only now, while the harness boots.
        from flue.acp.client.connection import AcpConnection
        from flue.acp.client.work import Work

        link = AcpConnection(peer, launch.preset.name)
        afterwards.push_async_callback(link.close)
        work = Work(agent_run, link, launch, hang_up=process.aclose)
        yield Driver(launch.label, lambda _: work.drive())

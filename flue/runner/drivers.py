"""Choosing what does an agent's work, and the middleware around it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from flue.runtime.loop import run_loop
from flue.runtime.middleware.approval import Approval, warn_of_misspelt_denials
from flue.runtime.middleware.compaction import Compaction
from flue.runtime.middleware.hooks import UserHooks
from flue.runtime.middleware.retries import Fallback, Repair, Retry
from flue.runtime.run import AgentRun, Driver, Paused, chain
from flue.runtime.toolsets import open_toolset, record_changed_files


@asynccontextmanager
async def open_driver(agent_run: AgentRun) -> AsyncIterator[Driver]:
    """Open all that the agent needs. Whatever can be refused is refused here, before any work is stored or paid for."""
    # The first is the outermost. The inner middleware, such as a budget, sees every attempt at a model call.
    inner = agent_run.inner_middleware
    agent_run.middleware = [Fallback(), Compaction(), Repair(), UserHooks(), Retry(), *inner, Approval()]
    for middleware in agent_run.middleware:
        middleware.prepare(agent_run)
    if agent_run.agent.is_workflow:
        from flue.runtime.workflow import run_workflow

        model = agent_run.model_override or "workflow"
        yield Driver(model if isinstance(model, str) else model.name, run_workflow)
    elif agent_run.spec.harness:
        from flue.acp.client.driver import open_harness

        async with open_harness(agent_run) as driver:
            yield driver
    else:
        await _prepare_models(agent_run)
        async with open_toolset(agent_run):
            warn_of_misspelt_denials(agent_run)
            yield Driver(agent_run.models()[0].name, run_loop)


async def drive(agent_run: AgentRun, driver: Driver) -> None:
    """Do the work, and then close the agent's resources. Returns only if the work is done."""
    owns_resources = not agent_run.is_subagent
    try:
        await _work(agent_run, driver)
    except BaseException as error:
        if owns_resources:
            was_cancelled = not isinstance(error, Exception | Paused)
            await agent_run.resources.close_after_failure(agent_run.notify, hurry=was_cancelled)
        raise
    if owns_resources:
        await agent_run.resources.close()


async def _work(agent_run: AgentRun, driver: Driver) -> None:
    try:
        await chain(agent_run.middleware, "run", driver.work)(agent_run)
    except (Exception, Paused) as error:  # after a cancel there is no time to look for changed files
        await record_changed_files(agent_run, is_pausing=isinstance(error, Paused))
        raise
    await record_changed_files(agent_run)
    agent_run.run.raise_if_failed()


async def run_child(agent_run: AgentRun) -> None:
    async with open_driver(agent_run) as driver:
        await drive(agent_run, driver)


async def _prepare_models(agent_run: AgentRun) -> None:
    await agent_run.prepare_models()
    if not agent_run.is_dry_run:
        for subagent in agent_run.spec.subagents.values():
            if subagent.model:
                await agent_run.resolve(subagent.model).prepare()

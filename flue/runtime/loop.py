"""The agent loop."""

from flue.runtime import callbacks, outcome
from flue.runtime.model_call import call_model
from flue.runtime.recovery import finish_open_calls
from flue.runtime.run import AgentRun
from flue.runtime.tool_call import call_tools


async def run_loop(agent_run: AgentRun) -> None:
    """Ask the model and run its tools, until the work is done or cannot be."""
    await finish_open_calls(agent_run)  # after a crash or a pause
    await callbacks.on_start(agent_run)
    finish_callbacks = callbacks.FinishCallbacks(agent_run)
    while True:
        tools = agent_run.toolset.by_name(agent_run.render())
        if not agent_run.history.done:
            await call_model(agent_run, tools)
            await call_tools(agent_run, tools)
            outcome.check_progress(agent_run)
        if agent_run.history.done:
            sent_back = await outcome.remind_if_unfinished(agent_run, tools) or await finish_callbacks.send_back()
            if not sent_back:
                return

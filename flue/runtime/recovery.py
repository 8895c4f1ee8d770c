"""The calls that an earlier run left open, because it crashed, was stopped or waited for approval."""

from contextlib import suppress

from msgspec.structs import replace

from flue.authoring.render import Delivery, render
from flue.authoring.tools import Tool
from flue.envelope import Denial
from flue.errors import FlueError
from flue.events import Answered, Deferred, Submitted, ToolFinished
from flue.messages import Attachment, Text, ToolCall, ToolResult
from flue.runtime.run import AgentRun
from flue.runtime.tool_call import call_tools
from flue.runtime.values import Values

DURABLE_RERUNS = 10
"""How often a call runs again without finishing a step. A tool that kills every run must not end its conversation."""
INTERRUPTED = "This call was interrupted, effects unknown: check what it did before you repeat it."

_SUPERSEDED = "the user sent a new message instead of approving it"


async def finish_open_calls(agent_run: AgentRun) -> None:
    """Run the open calls that are safe to run, and give the others a result that says what happened."""
    history = agent_run.history
    if not history.open_calls:
        return
    tools = {} if agent_run.spec.harness else await _tools_as_offered(agent_run)
    for call in list(history.open_calls.values()):
        if finished := _result_without_running(agent_run, call, tools.get(call.name)):
            await agent_run.record(finished)
    # A durable tool that was approved, and then crashed or paused half way, does not need approval a second time.
    agent_run.run.decisions.update({id: call for id, call in history.approved.items() if id not in history.deferred})
    await call_tools(agent_run, tools)
    agent_run.run.raise_if_failed()


def delivery_of(submitted: Submitted, conversation_id: str) -> Delivery:
    assert submitted.message
    text, *parts = submitted.message.parts
    assert isinstance(text, Text)
    return Delivery(text.text, tuple(map(Attachment.of, submitted.attached, parts)), conversation_id)


def _result_without_running(agent_run: AgentRun, call: ToolCall, tool: Tool | None) -> ToolFinished | None:
    """None if the call is to run now."""
    history = agent_run.history
    deferred = history.deferred.get(call.id)
    has_new_message = history.calls_are_stale
    if deferred and not has_new_message:
        return None
    if deferred and deferred.needs_approval:
        return _rejected(call, deferred, f"This call was denied: {_SUPERSEDED}.")
    if deferred:
        return _interrupted(call, "This call was not run: it came after a call that was not approved.")

    can_go_on = tool and (tool.durable or (tool.resumable and not has_new_message))
    if can_go_on and history.stalls <= DURABLE_RERUNS:
        return None
    if has_new_message and (pending := _pending_inside(agent_run, call)):
        text = f"This task ended at its call of {pending.call.name}, which was denied: {_SUPERSEDED}."
        return _rejected(call, pending, f"{text} Its earlier calls have had their effects.")
    return _interrupted(call, INTERRUPTED)


def _rejected(call: ToolCall, pending: Deferred, text: str) -> ToolFinished:
    denial = Denial(pending.call.name, pending.call.input, _SUPERSEDED)
    return ToolFinished(ToolResult(call.id, call.name, text, is_error=True), denial=denial)


def _interrupted(call: ToolCall, text: str) -> ToolFinished:
    return ToolFinished(ToolResult(call.id, call.name, text, is_error=True), interrupted=True)


def _pending_inside(agent_run: AgentRun, task: ToolCall) -> Deferred | None:
    """The first call that waits for approval in the task's subagent, or in the subagents of that one."""
    history = agent_run.run.conversation.history_of(task.id)
    for call in history.open_calls.values():
        deferred = history.deferred.get(call.id) or _pending_inside(agent_run, call)
        if deferred and deferred.needs_approval:
            return deferred
    return None


async def _tools_as_offered(agent_run: AgentRun) -> dict[str, Tool]:
    """The tools that the model was offered when it made the open calls, from the message and state of that time."""
    inputs = agent_run.inputs
    last_open = next(reversed(agent_run.history.open_calls))
    delivery = inputs.delivery
    values = Values()
    for record in await agent_run.run.conversation.whole_log():
        if isinstance(record, Answered) and any(call.id == last_open for call in record.message.calls):
            break
        if isinstance(record, Submitted) and record.message and agent_run.id is None:
            delivery = delivery_of(record, delivery.conversation_id)
        values.apply(record)
    earlier = replace(inputs, delivery=delivery, earlier_state=values.states[inputs.state.owner])
    with suppress(FlueError):  # the agent's code may have changed since; then the calls count as interrupted
        spec = render(agent_run.agent, earlier)
        spec.result = agent_run.result_override or spec.result
        return agent_run.toolset.by_name(spec)
    return {}

"""The calls that an earlier run left open, because it crashed, was stopped or waited for approval."""

from contextlib import suppress

from msgspec.structs import replace

from flue.authoring.render import Delivery, render
from flue.authoring.tools import Tool
from flue.envelope import Denial
from flue.errors import FlueError
from flue.events import Answered, Submitted, ToolFinished
from flue.messages import Attachment, Text, ToolCall, ToolResult
from flue.runtime.run import AgentRun
from flue.runtime.tool_call import call_tools
from flue.runtime.values import Values

DURABLE_RERUNS = 10  # in a row with no step finished; a tool that kills every run must not end its conversation
INTERRUPTED = "This call was interrupted, effects unknown: check what it did before you repeat it."

_SUPERSEDED = "the user sent a new message instead of approving it"


async def finish_open_calls(agent_run: AgentRun) -> None:
    """Run those that are safe to run, and give the others a result that says what happened."""
    if agent_run.history.open_calls:
        tools = {} if agent_run.spec.harness else await _tools_as_offered(agent_run)
        for call in list(agent_run.history.open_calls.values()):
            if finished := _closed_unrun(agent_run, call, tools.get(call.name)):
                await agent_run.record(finished)
        await call_tools(agent_run, tools)


def delivery_of(submitted: Submitted, conversation_id: str) -> Delivery:
    assert submitted.message
    text, *parts = submitted.message.parts
    assert isinstance(text, Text)
    return Delivery(text.text, tuple(map(Attachment.of, submitted.attached, parts)), conversation_id)


def _closed_unrun(agent_run: AgentRun, call: ToolCall, tool: Tool | None) -> ToolFinished | None:
    """None if the call is to run now."""
    history = agent_run.history
    if deferred := history.deferred.get(call.id):
        if not history.calls_are_stale:
            return None
        if not deferred.needs_approval:
            text = "This call was not run: it came after a call that was not approved."
            return ToolFinished(ToolResult(call.id, call.name, text, True), interrupted=True)
        denial = Denial(call.name, deferred.call.input, _SUPERSEDED)
        return ToolFinished(
            ToolResult(call.id, call.name, f"This call was denied: {_SUPERSEDED}.", True), denial=denial
        )
    can_go_on = tool and (tool.durable or (tool.resumable and not history.calls_are_stale))
    if can_go_on and history.stalls <= DURABLE_RERUNS:
        return None
    return ToolFinished(ToolResult(call.id, call.name, INTERRUPTED, True), interrupted=True)


async def _tools_as_offered(agent_run: AgentRun) -> dict[str, Tool]:
    """The tools of the render that the calls answer: with that message, and with the state as it was then."""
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

"""Running a turn's tool calls. A call gets a result whatever its tool does, unless it waits for approval."""

import asyncio
import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from flue._util.concurrency import is_our_cancel
from flue._util.redaction import MASK, log, mask
from flue._util.text import cap, fix_surrogates, from_json, to_json, to_text
from flue.authoring.state import Transaction
from flue.authoring.tools import Tool, ToolError
from flue.errors import FlueError, Stop, innermost, summary, user_traceback
from flue.events import Deferred, Resumed, ToolFinished, ToolStarted
from flue.inputs import TEXT_BYTES
from flue.messages import Image, ToolCall, ToolResult, UserMessage
from flue.runtime.history import NO_OUTPUT
from flue.runtime.middleware.approval import Denied, may_need_approval
from flue.runtime.results import FINISH, Handover, hand_over_value
from flue.runtime.run import AgentRun, Paused, ToolInvocation, chain
from flue.runtime.scope import Scope

RESULT_BYTES = 50_000
READ_RESULT = "read_result"

_STOPPED = "\nThe run was stopped here. If the task goes on, make this call again."
_MASKED = (
    f"Nothing was run: the arguments contain {MASK}, which stands for a secret that you cannot see. Leave that part"
    " out, or refer to the secret by its name."
)


async def call_tools(agent_run: AgentRun, tools: Mapping[str, Tool]) -> None:
    """Neighbouring read-only calls run together. Any other runs alone, in call order, and `finish` runs last."""
    open_calls = agent_run.history.open_calls

    def hands_over(call: ToolCall) -> bool:
        return call.name in tools and tools[call.name].hands_over

    def runs_beside_others(call: ToolCall) -> bool:
        return not hands_over(call) and (call.name not in tools or tools[call.name].read_only)

    must_wait = False
    for together, group in itertools.groupby(sorted(open_calls.values(), key=hands_over), runs_beside_others):
        calls = list(group)
        for batch in [calls] if together else [[call] for call in calls]:
            invocations = [ToolInvocation(agent_run, call, tools, must_wait) for call in batch]
            if len(invocations) == 1:
                await _run_call(invocations[0])
            else:
                async with asyncio.TaskGroup() as tasks:
                    for invocation in invocations:
                        tasks.create_task(_run_call(invocation))
            must_wait |= any(call.id in open_calls for call in batch)
    if open_calls:
        agent_run.run.raise_if_failed()
        raise Paused


async def _run_call(invocation: ToolInvocation) -> None:
    agent_run = invocation.agent_run
    run = agent_run.run
    call = invocation.call
    tool = invocation.tools.get(call.name)
    if invocation.must_wait and not _can_start_out_of_turn(invocation, tool):
        await _defer(agent_run, call)
        return
    agent_run.emit(ToolStarted(call))
    state = agent_run.inputs.state
    timer = _Timer()
    with state.transaction() as transaction:
        try:
            _check(invocation, tool)
            value = await chain(agent_run.middleware, "tool_call", partial(_invoke, transaction, timer))(invocation)
            finished = _success(agent_run, call, tool, value)
        except Paused:
            return
        except BaseException as error:
            if is_our_cancel(error):
                raise
            finished = _failure(agent_run, call, tool, error)
    if run.failure and finished.result.is_error and not finished.denial and tool:
        if _is_worth_resuming(agent_run, call, tool):
            return
        finished = replace(finished, result=replace(finished.result, text=finished.result.text + _STOPPED))
    await agent_run.record(
        replace(finished, seconds=timer.seconds(), changes=state.commit(transaction), at=time.time())
    )


class _Timer:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self._started


def _can_start_out_of_turn(invocation: ToolInvocation, tool: Tool | None) -> bool:
    """Behind a call that waits, a call is looked at only if it needs a decision too, or was started before."""
    agent_run = invocation.agent_run
    if tool is None or agent_run.run.failure:
        return False
    return invocation.call.id in agent_run.run.decisions or may_need_approval(agent_run, tool)


async def _defer(agent_run: AgentRun, call: ToolCall) -> None:
    if call.id not in agent_run.history.deferred:
        await agent_run.record(Deferred(call, needs_approval=False))


def _check(invocation: ToolInvocation, tool: Tool | None) -> None:
    """Raises the `ToolError` for a call that must not reach any hook or tool."""
    agent_run = invocation.agent_run
    call = invocation.call
    if tool is None:
        raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(invocation.tools) or 'none'}.")
    if (failure := agent_run.run.failure) and getattr(failure, "type", None) == "stopped":
        raise ToolError("This call was not run.")
    try:
        arguments = call.parse()
    except ValueError as error:
        raise ToolError(f"The arguments are not a valid JSON object ({error}), so nothing was run.") from None
    if MASK.encode() in to_json(arguments) and _has_seen_mask(agent_run):
        raise ToolError(_MASKED)
    if tool.hands_over and not agent_run.history.calls_are_stale:
        calls = agent_run.history.progress.last_calls
        if failed := [other.name for other, record in calls if record.result.is_error and other.name != FINISH]:
            raise ToolError(
                f"The result was not accepted, because {failed[0]} failed in the same turn. Read that error, and then"
                f" call {FINISH} again."
            )


def _has_seen_mask(agent_run: AgentRun) -> bool:
    """Whether the model can have copied the mask from a secret, in this run or in an earlier one."""
    if agent_run.run.redactor.has_masked:
        return True
    history = agent_run.history
    asked = next((index for index, message in enumerate(history.messages) if message is history.request), None)
    return any(MASK in message.text for message in history.messages[:asked] if not isinstance(message, UserMessage))


async def _invoke(transaction: Transaction, timer: _Timer, invocation: ToolInvocation) -> Any:
    agent_run = invocation.agent_run
    call = invocation.call
    tool = invocation.tools[call.name]
    if invocation.must_wait:
        await _defer(agent_run, call)
        raise Paused
    if call.id in agent_run.history.deferred:
        await agent_run.record(Resumed(call.id))  # from here on, a crash leaves its effects unknown
    timer.restart()
    resumable = tool.durable or tool.resumable
    beside = [other.injected for other in invocation.tools.values() if other.injected]
    async with Scope(agent_run, call.id, transaction, parent=call.id, resumable=resumable, beside=beside) as scope:
        return await tool.call(call.parse(), scope)


def _is_worth_resuming(agent_run: AgentRun, call: ToolCall, tool: Tool) -> bool:
    """Whether a call that a limit stopped stays open, as after a crash, for the next run to take up."""
    history = agent_run.history
    has_advanced = not history.stalls and any(id == call.id for id, _ in history.steps)
    was_stopped = getattr(agent_run.run.failure, "type", None) == "stopped"
    return tool.durable and has_advanced and agent_run.id is None and not was_stopped


def _success(agent_run: AgentRun, call: ToolCall, tool: Tool | None, value: Any) -> ToolFinished:
    assert tool
    text, images = _content(value)
    finished = _finished(call, tool, text, images, failed=False)
    if tool.terminal and (handover := _handover(agent_run, value)):
        agent_run.typed_result = handover.typed
        return replace(finished, terminal=True, value=handover.json)
    return replace(finished, terminal=tool.terminal)


def _handover(agent_run: AgentRun, value: Any) -> Handover | None:
    """The result that a terminal tool's value stands for. Text is the reply instead."""
    if isinstance(value, Handover):
        return value
    with suppress(TypeError, ValueError):
        as_json = from_json(mask(to_json(value).decode()))
        if schema := agent_run.spec.result:
            return hand_over_value(schema, as_json)
        if not isinstance(value, str | bytes | Image | None):
            return Handover(as_json, value)
    return None


def _failure(agent_run: AgentRun, call: ToolCall, tool: Tool | None, error: BaseException) -> ToolFinished:
    log.debug("tool %s failed", call.name, exc_info=True)
    if isinstance(stop := innermost(error), Stop):
        error = agent_run.run.fail(stop.as_error())
    text = str(error) if isinstance(error, ToolError) else summary(error)
    finished = _finished(call, tool, text, (), failed=True)
    if isinstance(error, Denied):
        return replace(finished, denial=error.denial)
    if isinstance(error, ToolError | FlueError):
        return finished
    return replace(finished, traceback=cap(mask(fix_surrogates(user_traceback(error))), RESULT_BYTES))


def _finished(call: ToolCall, tool: Tool | None, text: str, images: tuple[Image, ...], *, failed: bool) -> ToolFinished:
    shown, whole = result_text(text)
    if whole:
        shown += f'\nTo read the rest, call {READ_RESULT} with call_id "{call.id}".'
    result = ToolResult(call.id, call.name, shown, failed, images)
    return ToolFinished(result, read_only=tool is None or tool.read_only, whole=whole)


def result_text(text: str) -> tuple[str, str | None]:
    """A result as the model gets it, masked and cut to size, and its whole text if it was cut."""
    if not text.strip():
        return NO_OUTPUT, None
    masked = mask(fix_surrogates(text))
    if cap(masked, RESULT_BYTES) is masked:
        return masked, None
    return cap(masked, RESULT_BYTES - 200), cap(masked, TEXT_BYTES)  # the difference leaves room for advice


def _content(value: Any) -> tuple[str, tuple[Image, ...]]:
    """What a tool returned, as text and images."""
    if isinstance(value, Image):
        value = [value]
    if isinstance(value, list | tuple) and any(isinstance(item, Image) for item in value):
        text = "\n".join(_content(item)[0] for item in value if not isinstance(item, Image))
        return text or "(image)", tuple(item for item in value if isinstance(item, Image))
    if isinstance(value, Handover):
        return "The result was accepted.", ()
    if value is UNSET or isinstance(value, str | None):
        return value or "", ()
    if isinstance(value, bytes):
        return value.decode(errors="replace"), ()
    return to_text(value), ()

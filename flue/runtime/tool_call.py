"""Running a turn's tool calls. A call gets a result whatever its tool does, unless it waits for approval."""

import asyncio
import itertools
import time
from collections.abc import Iterable, Mapping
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
from flue.errors import FlueError, Stop, has_type, innermost, summary, user_traceback
from flue.events import Deferred, Resumed, ToolFinished, ToolStarted
from flue.inputs import TEXT_BYTES
from flue.messages import Image, ToolCall, ToolResult, UserMessage
from flue.runtime.history import NO_OUTPUT
from flue.runtime.middleware.approval import may_need_approval
from flue.runtime.results import FINISH, Handover, hand_over_value
from flue.runtime.run import AgentRun, Paused, Run, ToolInvocation, chain
from flue.runtime.scope import Scope

RESULT_BYTES = 50_000
PAGE_BYTES = RESULT_BYTES - 200  # of a longer result; the rest is room for saying how to read on
READ_RESULT = "read_result"

_TRY_AGAIN = "\nThe run was stopped here. If the task goes on, make this call again."
_MASKED = (
    f"Nothing was run: the arguments contain {MASK}, which stands for a secret that you cannot see. Leave that part"
    " out, or refer to the secret by its name."
)


async def call_tools(agent_run: AgentRun, tools: Mapping[str, Tool]) -> None:
    """Neighbouring read-only calls run together. Any other runs alone, in call order, and `finish` runs last."""
    open_calls = agent_run.history.open_calls
    must_wait = False
    for group in _groups(open_calls.values(), tools):
        invocations = [ToolInvocation(agent_run, call, tools, must_wait) for call in group]
        if len(invocations) == 1:
            await _run_call(invocations[0])
        else:
            async with asyncio.TaskGroup() as tasks:
                for invocation in invocations:
                    tasks.create_task(_run_call(invocation))
        must_wait |= any(call.id in open_calls for call in group)
    if open_calls:
        agent_run.run.raise_if_failed()
        raise Paused


def _groups(calls: Iterable[ToolCall], tools: Mapping[str, Tool]) -> list[list[ToolCall]]:
    """The calls in the order in which they run. The calls of one group run at the same time."""

    def is_finish(call: ToolCall) -> bool:
        return call.name in tools and tools[call.name].is_finish

    def runs_beside_others(call: ToolCall) -> bool:
        return not is_finish(call) and (call.name not in tools or tools[call.name].read_only)

    groups: list[list[ToolCall]] = []
    for together, neighbours in itertools.groupby(sorted(calls, key=is_finish), runs_beside_others):
        group = list(neighbours)
        groups += [group] if together else [[call] for call in group]
    return groups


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
            if invocation.denials:  # a hook has answered in place of the denied call
                finished = _finished(call, tool, *_content(value), failed=True)
            else:
                finished = _success(agent_run, call, tool, value)
        except Paused:
            return
        except BaseException as error:
            if is_our_cancel(error):
                raise
            finished = _failure(agent_run, call, tool, error)
    if invocation.denials:
        finished = replace(finished, denial=invocation.denials[-1])
    was_cut_short = run.failure and not _was_stopped(run) and finished.result.is_error and not finished.denial
    if was_cut_short and tool:
        if _is_worth_resuming(agent_run, call, tool):
            return
        finished = replace(finished, result=replace(finished.result, text=finished.result.text + _TRY_AGAIN))
    changes = state.commit(transaction)
    await agent_run.record(replace(finished, seconds=timer.seconds(), changes=changes, at=time.time()))


def _was_stopped(run: Run) -> bool:
    """Whether the user's code has raised `Stop`."""
    return has_type(run.failure, "stopped")


class _Timer:
    """Restarted when the tool itself begins, so that the wait for approval does not count."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self._started


def _can_start_out_of_turn(invocation: ToolInvocation, tool: Tool | None) -> bool:
    """Whether a call behind a pending one goes to the hooks and to approval, so that the user can decide on both."""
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
    if _was_stopped(agent_run.run):
        raise ToolError("This call was not run, because the run was stopped.")
    try:
        arguments = call.parse()
    except ValueError as error:
        raise ToolError(f"The arguments are not a valid JSON object ({error}), so nothing was run.") from None
    if MASK.encode() in to_json(arguments) and _has_seen_mask(agent_run):
        raise ToolError(_MASKED)
    if tool.is_finish and not agent_run.history.calls_are_stale:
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
    earlier = itertools.takewhile(lambda message: message is not history.request, history.messages)
    return any(MASK in message.text for message in earlier if not isinstance(message, UserMessage))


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
    neighbours = [other.injected for other in invocation.tools.values() if other.injected]
    scope = Scope(agent_run, call.id, transaction, parent=call.id, resumable=resumable, neighbours=neighbours)
    async with scope:
        try:
            return await tool.call(call.parse(), scope)
        except Exception as error:
            if isinstance(stop := innermost(error), Stop):
                agent_run.run.fail(stop.as_error())  # now, because a hook around the call may catch it
            raise


def _is_worth_resuming(agent_run: AgentRun, call: ToolCall, tool: Tool) -> bool:
    """Whether a call that a limit stopped stays open, as after a crash, for the next run to take up."""
    history = agent_run.history
    has_advanced = not history.stalls and any(id == call.id for id, _ in history.steps)
    return tool.durable and has_advanced and agent_run.id is None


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
    if isinstance(error, ToolError | FlueError):
        return finished
    return replace(finished, traceback=cap(mask(fix_surrogates(user_traceback(error))), RESULT_BYTES))


def _finished(call: ToolCall, tool: Tool | None, text: str, images: tuple[Image, ...], *, failed: bool) -> ToolFinished:
    shown, whole = result_text(text)
    if whole:
        shown += f'\nTo read the rest, call {READ_RESULT} with call_id "{call.id}".'
    result = ToolResult(call.id, call.name, shown, failed, images)
    return ToolFinished(result, read_only=tool is None or tool.read_only or tool.claims_read_only, whole=whole)


def result_text(text: str) -> tuple[str, str | None]:
    """A result as the model gets it, masked and cut to size, and its whole text if it was cut."""
    if not text.strip():
        return NO_OUTPUT, None
    masked = mask(fix_surrogates(text))
    if cap(masked, RESULT_BYTES) is masked:
        return masked, None
    return cap(masked, PAGE_BYTES), cap(masked, TEXT_BYTES)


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

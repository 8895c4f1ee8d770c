"""Running a turn's tool calls. Every call gets a result, whatever its tool does."""

import asyncio
import itertools
import time
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import UNSET

from flue._util.concurrency import is_our_cancel
from flue._util.redaction import log, mask
from flue._util.text import cap, fix_surrogates, to_json
from flue.authoring.tools import Tool, ToolError
from flue.envelope import Denial
from flue.errors import summary
from flue.events import ToolFinished, ToolStarted
from flue.messages import Image, ToolCall, ToolResult
from flue.runtime.context import CallContext
from flue.runtime.results import Handover
from flue.runtime.run import Strand

RESULT_BYTES = 50_000
DURABLE_RERUNS = 10  # in a row with no step finished; a tool that kills every run must not end its conversation
INTERRUPTED = "This call was interrupted, effects unknown: check what it did before you repeat it."
_STOPPED = "\nThe run was stopped here. If the task goes on, make this call again."


async def run_calls(strand: Strand, tools: Mapping[str, Tool]) -> None:
    """Neighbouring read-only calls run together; any other runs alone, in call order."""

    def is_read_only(call: ToolCall) -> bool:
        return call.name not in tools or tools[call.name].read_only

    for together, group in itertools.groupby(list(strand.history.open_calls.values()), is_read_only):
        calls = list(group)
        if together and len(calls) > 1:
            async with asyncio.TaskGroup() as tasks:
                for call in calls:
                    tasks.create_task(_run_call(strand, call, tools))
        else:
            for call in calls:
                await _run_call(strand, call, tools)


async def close_interrupted_calls(strand: Strand, tools: Mapping[str, Tool]) -> None:
    """Give a result to each call that an earlier run left open. Only a durable tool is run again."""
    for call in list(strand.history.open_calls.values()):
        if call.name in tools and tools[call.name].durable and strand.history.stalls <= DURABLE_RERUNS:
            await _run_call(strand, call, tools)
        else:
            await strand.record(ToolFinished(ToolResult(call.id, call.name, INTERRUPTED, True), interrupted=True))


async def _run_call(strand: Strand, call: ToolCall, tools: Mapping[str, Tool]) -> None:
    run, state, tool = strand.run, strand.inputs.state, tools.get(call.name)
    strand.emit(ToolStarted(call))
    value, denial, failed, started = None, None, True, time.monotonic()
    with state.transaction() as transaction:
        try:
            if tool is None:
                raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(tools) or 'none'}.")
            arguments = _arguments(call)
            hands_over = tool.on_error is not None  # the typed result, which no policy may refuse
            if not hands_over and (reason := await run.approval.refusal(call, read_only=tool.read_only)):
                denial = Denial(call.name, arguments, reason)
                advice = "" if run.approval.failure else " Do not try to work around that."
                raise ToolError(f"This call was denied: {reason}.{advice}")
            started = time.monotonic()
            value = await tool.call(arguments, CallContext(strand, call.id, transaction))
            (text, images), failed = _content(value), False
        except BaseException as error:
            if is_our_cancel(error):
                raise
            log.debug("tool %s failed", call.name, exc_info=True)
            text, images = str(error) if isinstance(error, ToolError) else summary(error), ()
            if tool and tool.on_error:
                tool.on_error(text)
    if failed and tool and (failure := run.failure or run.approval.failure):
        has_advanced = not strand.history.stalls and any(id == call.id for id, _ in strand.history.steps)
        if tool.durable and has_advanced and not strand.above:
            raise failure  # the call stays open, as after a crash, for the next run to take up
        text += _STOPPED
    if isinstance(value, Handover):
        strand.typed_result = value.typed
    result = ToolResult(call.id, call.name, result_text(text), failed, images)
    finished = ToolFinished(
        result,
        time.monotonic() - started,
        state.commit(transaction),
        denial,
        terminal=bool(tool and tool.terminal and not failed),
        value=value.json if isinstance(value, Handover) else UNSET,
    )
    await strand.record(finished)


def result_text(text: str, secrets: Iterable[str] = ()) -> str:
    return cap(mask(fix_surrogates(text), secrets), RESULT_BYTES) if text.strip() else "(no output)"


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        return call.parse()
    except ValueError as error:
        raise ToolError(f"The arguments are not a valid JSON object ({error}), so nothing was run.") from None


def _content(value: Any) -> tuple[str, tuple[Image, ...]]:
    """What a tool returned, as text and images."""
    if isinstance(value, Image):
        value = [value]
    if isinstance(value, list | tuple) and any(isinstance(item, Image) for item in value):
        text = "\n".join(_content(item)[0] for item in value if not isinstance(item, Image))
        return text or "(image)", tuple(item for item in value if isinstance(item, Image))
    if isinstance(value, Handover):
        return "The result was accepted.", ()
    if isinstance(value, str | None):
        return value or "", ()
    if isinstance(value, bytes):
        return value.decode(errors="replace"), ()
    try:
        return to_json(value).decode(), ()
    except TypeError:
        return str(value), ()

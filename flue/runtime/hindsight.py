"""Rendering an agent as it was at an earlier moment, which only the whole log can tell."""

from contextlib import suppress
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from flue.authoring.agent import Agent
from flue.authoring.render import Delivery, Inputs, render
from flue.authoring.state import State
from flue.authoring.tools import Tool
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.events import Answered, Settled, Submitted, ToolFinished
from flue.messages import Attachment, Text, ToolCall
from flue.runtime.journal import Journal
from flue.runtime.results import hand_over
from flue.runtime.run import Strand
from flue.runtime.tally import Tally
from flue.schemas.schema import Schema


async def tools_for_open_calls(strand: Strand) -> dict[str, Tool]:
    """A durable call goes on with the message that caused it, not with the one that came after the crash."""
    last_open = next(reversed(strand.history.open_calls))
    for record in await strand.run.journal.whole_log():
        if isinstance(record, Submitted) and record.message:
            text, *parts = record.message.parts
            assert isinstance(text, Text)
            attachments = tuple(map(Attachment.of, record.attached, parts))
            delivery = Delivery(text.text, attachments, strand.inputs.delivery.conversation_id)
        elif isinstance(record, Answered) and any(call.id == last_open for call in record.message.calls):
            break
    with suppress(FlueError):  # the agent's code may have changed since; then the calls count as interrupted
        return strand.equipment.tools(render(strand.agent, replace(strand.inputs, delivery=delivery)))
    return {}


async def typed_again(agent: Agent, inputs: Inputs, journal: Journal, envelope: Envelope, shape: Schema | None) -> Any:
    """A result that an earlier run handed over, made anew from its call: its JSON need not give it back."""
    tally, calls = Tally(), dict[str, tuple[ToolCall, dict[str, Any]]]()
    for record in await journal.whole_log():
        if isinstance(record, Settled) and record.envelope.submission_id == envelope.submission_id:
            break
        if isinstance(record, Answered) and record.parent is None:
            calls = {call.id: (call, dict(tally.state)) for call in record.message.calls}
        elif isinstance(record, ToolFinished) and record.parent is None and record.value is not UNSET:
            call, state = calls[record.result.call_id]
        tally.apply(record)
    shape = shape or render(agent, replace(inputs, state=State(state))).result
    with suppress(ValueError):  # a stored result may be older than its type
        return hand_over(shape, call.input).typed if shape else envelope.result
    return envelope.result

"""The records of one agent, folded into what its model is sent. Any prefix of a log gives a valid history."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from flue.events import Answered, Compacted, Prompted, Record, Repaired, StepFinished, Submitted, ToolFinished
from flue.messages import AssistantMessage, Image, Message, Reasoning, Text, ToolCall, ToolResult, UserMessage

_IMAGE_NOTE = "[An image was left out here because the provider rejected it.]"


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.open_calls: dict[str, ToolCall] = {}
        """The calls that have no result yet."""
        self.steps: dict[tuple[str, str], StepFinished] = {}
        self.stalls = 0
        """How many runs have begun on the open calls since a step or a call last finished."""
        self.last_turn: Answered | None = None
        """The latest turn that the provider measured, and since which nothing was rewritten."""
        self.reply = ""
        self.ended_on = ""
        """The result of the last terminal tool."""
        self.result: Any = UNSET
        self.worked = False
        """Whether, since the user's message, a call of the latest turn that made any succeeded."""
        self._done = False
        self._results: dict[str, ToolResult | None] = {}
        self._queued: list[UserMessage] = []

    @property
    def done(self) -> bool:
        """Whether the model has had its last word on the latest message."""
        return self._done and not self.open_calls

    def apply(self, record: Record) -> None:
        if isinstance(record, StepFinished | ToolFinished):
            self.stalls = 0
        elif isinstance(record, Submitted) and self.open_calls:
            self.stalls += 1
        match record:
            case ToolFinished():
                self._close_call(record)
            case Answered(stop="end"):
                self._add_turn(record)
            case Submitted(message=None):
                self._done &= bool(self.reply or self.worked)  # an empty turn is worth another try
            case Submitted(message=UserMessage() as message) | Prompted(message=message):
                # After a crash, the results of the calls still open must come first.
                (self._queued if self.open_calls else self.messages).append(message)
                self._done, self.reply, self.ended_on, self.result = False, "", "", UNSET
                self.worked &= isinstance(record, Prompted)
            case StepFinished():
                self.steps[record.call_id, record.name] = record
            case Compacted():
                self.messages, self.last_turn = list(record.messages), None
                self.open_calls, self._results, self._queued = {}, {}, []
            case Repaired():
                self.messages = repaired(self.messages, record)

    def _add_turn(self, turn: Answered) -> None:
        message = turn.message
        self.reply = message.text if message.text.strip() else ""
        self.worked &= bool(self.open_calls) or not message.calls
        for call in message.calls:  # a harness may begin one while another is open
            self.open_calls[call.id], self._results[call.id] = call, None
        self._done = not message.calls
        if self.reply or message.calls:  # providers reject a blank turn
            self.messages.append(message)
            self.last_turn = turn

    def _close_call(self, record: ToolFinished) -> None:
        result = record.result
        self.open_calls.pop(result.call_id, None)
        self._results[result.call_id] = result
        if not self._queued:  # else the call belongs to an earlier message
            self.worked |= not result.is_error
            if record.terminal:
                self._done, self.ended_on = True, result.text
            if record.value is not UNSET:
                self.result = record.value
        if not self.open_calls:
            self.messages += [*filter(None, self._results.values()), *self._queued]
            self._results, self._queued, self.steps = {}, [], {}


def repaired(messages: list[Message], repair: Repaired) -> list[Message]:
    return list(map(_without_images if repair.dropped == "images" else _without_reasoning, messages))


def _without_reasoning(message: Message) -> Message:
    if not isinstance(message, AssistantMessage):
        return message
    parts = tuple(replace(part, vendor=None) for part in message.parts if not isinstance(part, Reasoning))
    return AssistantMessage(parts, message.model)


def _without_images(message: Message) -> Message:
    if isinstance(message, UserMessage):
        return UserMessage(tuple(Text(_IMAGE_NOTE) if isinstance(part, Image) else part for part in message.parts))
    if isinstance(message, ToolResult):
        return replace(message, text=f"{message.text}\n{_IMAGE_NOTE}", images=()) if message.images else message
    return replace(message, binding="")

"""Turns the records of one agent into the messages for its model. Any prefix of a log gives a valid history."""

from collections import Counter
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from flue.envelope import CallSummary
from flue.events import (
    Answered,
    Compacted,
    Deferred,
    FilesChanged,
    Prompted,
    Record,
    Repaired,
    Resumed,
    Returned,
    Settled,
    StepFinished,
    Submitted,
    ToolFinished,
    Withdrawn,
)
from flue.messages import AssistantMessage, Message, ProviderBlock, Reasoning, Text, ToolCall, ToolResult, UserMessage

NO_OUTPUT = "(no output)"

_IMAGE_NOTE = "[A PDF or an image was left out here because the provider rejected it.]"


class Progress:
    """How far the agent has come with its latest message. `outcome.py` judges a run by this."""

    def __init__(self) -> None:
        self.ended = False
        """Whether the last turn made no call, or a terminal tool ended it."""
        self.text = ""
        """The text of the last turn."""
        self.text_beside_calls = ""
        """The text of the latest turn that made calls."""
        self.last_calls: list[tuple[ToolCall, ToolFinished]] = []
        """The finished calls of the latest turn that made any."""
        self.calls: list[CallSummary] = []
        self.seen_files: dict[str, str] = {}
        """The digests of the files that the model had seen when the run last paused."""
        self.returned: Returned | None = None
        """What a workflow returned, or the result that the model wrote as plain JSON."""
        self.begin_attempt()

    def begin_attempt(self) -> None:
        """Reset the counts that fail a run, so that the repeat of a key gives the model all its tries again."""
        self.reminders: list[str] = []
        """The kinds of reminder that the model has had since it last made a call."""
        self.result_problems: list[str] = []
        """What was wrong with each try at handing over the result."""
        self.failures: Counter[tuple[str, str]] = Counter()
        """How often each call, by name and arguments, has failed since any call succeeded."""

    @property
    def changed_something(self) -> bool:
        return any(not (record.result.is_error or record.read_only) for _, record in self.last_calls)

    @property
    def terminal_call(self) -> tuple[ToolCall, ToolFinished] | None:
        """The call that ends the work. It does not count if a call of another tool failed in the same turn."""
        failed = {call.name for call, record in self.last_calls if record.result.is_error}
        for call, record in reversed(self.last_calls):
            if record.terminal and failed <= {call.name}:
                return call, record
        return None

    @property
    def result(self) -> Any:
        if self.returned:
            return self.returned.value
        if terminal := self.terminal_call:
            _, record = terminal
            return record.value
        return UNSET

    @property
    def reply(self) -> str:
        if self.returned:
            return self.returned.text
        if terminal := self.terminal_call:
            _, record = terminal
            if record.value is UNSET and record.result.text != NO_OUTPUT:
                return record.whole or record.result.text
        return self.text or self.text_beside_calls


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.progress = Progress()
        self.request: UserMessage | None = None
        """The message being answered."""
        self.open_calls: dict[str, ToolCall] = {}
        """The calls that have no result yet."""
        self.deferred: dict[str, Deferred] = {}
        """The open calls that are known not to have started."""
        self.approved: dict[str, ToolCall] = {}
        """The open calls that waited for approval and have started since, as they were shown to the user."""
        self.steps: dict[tuple[str, str], StepFinished] = {}
        self.stalls = 0
        """How many runs have begun on the open calls since a step or a call last finished."""
        self.last_turn: Answered | None = None
        """The latest turn, with the provider's token counts. None if the history has been rewritten since."""
        self.status: dict[str, str] = {}
        """The latest status message of each kind."""
        self.has_long_results = False
        self._results: dict[str, ToolResult | None] = {}
        """The results of the current turn, in call order. They join `messages` when the last has come."""
        self._queued: list[UserMessage] = []
        """The user messages that arrived while calls were open."""

    @property
    def done(self) -> bool:
        """Whether the model has had its last word on the latest message."""
        return self.progress.ended and not self.open_calls

    @property
    def calls_are_stale(self) -> bool:
        """Whether the open calls belong to an earlier message than the one being answered."""
        return bool(self._queued)

    def apply(self, record: Record) -> None:
        match record:
            case ToolFinished():
                self._close_call(record)
            case Answered(stop="end"):
                self._add_turn(record)
            case Submitted():
                self._submit(record)
            case Prompted():
                self._prompt(record)
            case StepFinished():
                self.stalls = 0
                self.steps[record.call_id, record.name] = record
            case Deferred():
                self.deferred[record.call.id] = record
            case Resumed():
                self._resume(record.call_id)
            case FilesChanged():
                self.progress.seen_files = record.seen
            case Returned():
                self.progress.returned = record
            case Settled() if record.envelope.pending:  # a run that ends by waiting for a person has not stalled
                self.stalls = 0
            case Withdrawn():
                self._withdraw()
            case Compacted():
                self._rewrite(list(record.messages))
            case Repaired():
                self.messages = repaired(self.messages, record)

    def try_again(self) -> None:
        """Go on with unfinished work. A model that had ended without doing anything is asked again."""
        progress = self.progress
        progress.begin_attempt()
        progress.ended &= bool(progress.text or progress.changed_something or progress.terminal_call)

    def _resume(self, call_id: str) -> None:
        deferred = self.deferred.pop(call_id, None)
        if deferred and deferred.needs_approval:
            self.approved[call_id] = deferred.call

    def _submit(self, record: Submitted) -> None:
        if record.replaces:
            self._withdraw()
        self.stalls += bool(self.open_calls)
        if record.message is None:
            self.try_again()
        else:
            self.request = record.message
            self.progress = Progress()
            self._add_user_message(record.message)

    def _prompt(self, record: Prompted) -> None:
        message = record.message
        progress = self.progress
        self._add_user_message(message)
        if message.status:
            self.status[message.status] = message.text
            return
        self.request = self.request or message  # a subagent's task
        progress.ended = False
        progress.text = ""
        progress.returned = None
        if record.reminder:
            progress.reminders.append(record.reminder)
            # The model goes back to work, so a terminal call of its last turn no longer ends it.
            progress.last_calls = [(call, replace(finished, terminal=False)) for call, finished in progress.last_calls]
        else:  # a finish callback wants more, so what came before is no evidence that the work is done
            progress.last_calls = []
            progress.text_beside_calls = ""
        if record.reminder == "result":
            progress.result_problems.append("it ended its turn without calling finish")

    def _add_user_message(self, message: UserMessage) -> None:
        # After a crash, the results of the calls that are still open must come first.
        if self.open_calls:
            self._queued.append(message)
        else:
            self.messages.append(message)

    def _add_turn(self, turn: Answered) -> None:
        message = turn.message
        progress = self.progress
        progress.text = message.text if message.text.strip() else ""
        progress.ended = not message.calls
        if message.calls and not self.open_calls:  # a harness may begin a call while another is open
            progress.last_calls = []
            progress.reminders = []
            progress.text_beside_calls = progress.text
        for call in message.calls:
            self.open_calls[call.id] = call
            self._results[call.id] = None
        if progress.text or message.calls:  # providers reject a blank turn
            self.messages.append(message)
            self.last_turn = turn

    def _close_call(self, record: ToolFinished) -> None:
        result = record.result
        call = self.open_calls.pop(result.call_id, None)
        self.deferred.pop(result.call_id, None)
        self.approved.pop(result.call_id, None)
        self._results[result.call_id] = result
        self.has_long_results |= record.whole is not None
        self.stalls = 0
        if call and not self._queued:
            self._count_call(call, record)
        if not self.open_calls:
            self.progress.ended = self.progress.terminal_call is not None
            self.messages += [*filter(None, self._results.values()), *self._queued]
            self._results = {}
            self._queued = []
            self.steps = {}

    def _count_call(self, call: ToolCall, record: ToolFinished) -> None:
        progress = self.progress
        result = record.result
        progress.last_calls.append((call, record))
        progress.calls.append(CallSummary(call.id, call.name, call.input, result.text, result.is_error))
        if result.is_error:
            progress.failures[call.name, call.arguments] += 1
        else:
            progress.failures.clear()
        if record.value is not UNSET:
            progress.result_problems.clear()
        elif call.name == "finish" and result.is_error:
            progress.result_problems.append(result.text)

    def _withdraw(self) -> None:
        if self._queued:
            self._queued.pop()
        elif self.request in self.messages:
            latest = max(index for index, message in enumerate(self.messages) if message == self.request)
            self._rewrite(self.messages[:latest])
        self.request = None
        self.progress = Progress()

    def _rewrite(self, messages: list[Message]) -> None:
        self.messages = messages
        self.last_turn = None
        self.status = {item.status: item.text for item in messages if isinstance(item, UserMessage) and item.status}
        self.open_calls = {}
        self.deferred = {}
        self.approved = {}
        self._results = {}
        self._queued = []


def repaired(messages: list[Message], repair: Repaired) -> list[Message]:
    return list(map(_without_images if repair.dropped == "images" else _without_reasoning, messages))


def _without_reasoning(message: Message) -> Message:
    if not isinstance(message, AssistantMessage):
        return message
    parts = tuple(
        replace(part, vendor=None) for part in message.parts if not isinstance(part, Reasoning | ProviderBlock)
    )
    return AssistantMessage(parts, message.model)


def _without_images(message: Message) -> Message:
    if isinstance(message, UserMessage):
        parts = tuple(part if isinstance(part, Text) else Text(_IMAGE_NOTE) for part in message.parts)
        return replace(message, parts=parts)
    if isinstance(message, ToolResult):
        return replace(message, text=f"{message.text}\n{_IMAGE_NOTE}", images=()) if message.images else message
    return replace(message, binding="")

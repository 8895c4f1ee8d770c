"""Everything that happens in a run.

A *record* is an event that the store keeps; the others are only shown. The model's history, the envelope and every
display are computed from these.
"""

import time
from collections.abc import Callable
from typing import Any, Literal

from msgspec import UNSET, field

from flue.envelope import Denial, Envelope, HarnessInfo
from flue.messages import AssistantMessage, Message, Stop, Tokens, ToolCall, ToolResult, UserMessage, Value

Reminder = Literal["silence", "result", "call_as_text"]


class Changes(Value, frozen=True):
    """The state and data that one tool call, step or callback wrote."""

    state: dict[str, Any] = {}
    data: list[tuple[str, Any]] = []
    added: dict[str, Any] = {}
    """A list or an object that only grew at its end is here in place of `state`, with just its new items.

    Only format 1 wrote this field.
    """
    patches: dict[str, list[Any]] = {}
    """A value that changed only in part is here in place of `state`, as the edits that `_util.patches` applies."""
    owner: str | None = None
    """The id of the nested run whose own state this is. None means the conversation's state."""


class _Event(Value, frozen=True, kw_only=True):
    at: float = field(default_factory=time.time)
    parent: str | None = None
    """The id of the tool call, such as a subagent's task, inside which this happened."""

    @property
    def type(self) -> str:
        """The kind of event, as in its JSON."""
        return str(self.__struct_config__.tag)


class Submitted(_Event, frozen=True, tag="submitted"):
    """A run was admitted. It has no message if it continues an unfinished key or decides on pending calls."""

    submission_id: str
    message: UserMessage | None = None
    attached: tuple[str, ...] = ()
    """The names of the attachments, which are the message's parts after its first."""
    replaces: bool = False
    """Whether it takes the place of the previous message, which was a dry run of the same key."""


class Prompted(_Event, frozen=True, tag="prompted"):
    """flue added a user message: a subagent's task, a finish callback's text, a reminder or a status."""

    message: UserMessage
    reminder: Reminder | None = None
    """What was wrong with the model's last turn, if this is a reminder."""


class Instructed(_Event, frozen=True, tag="instructed"):
    """The agent's instructions changed.

    The store keeps only the changed part: `text` then stands between the first `same_start` and the last `same_end`
    characters of the previous instructions with the same parent.
    """

    text: str
    same_start: int = 0
    same_end: int = 0

    def whole(self, previous: str) -> str:
        return previous[: self.same_start] + self.text + previous[len(previous) - self.same_end :]


class Withdrawn(_Event, frozen=True, tag="withdrawn"):
    """The user's latest message, and all that followed it, is no longer sent to the model."""


class RunSettings(Value, frozen=True):
    """What the caller of a run asked for. The run that decides on its pending calls goes on under the same settings."""

    model: str | None = None
    thinking: Any = None
    max_turns: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    schema: dict[str, Any] | None = None
    approval: Any = None
    allow_tools: tuple[str, ...] = ()
    deny_tools: tuple[str, ...] = ()
    confirm_tools: tuple[str, ...] = ()


class Deferred(_Event, frozen=True, tag="deferred"):
    """A tool call was not started: it needs approval, or else comes after a call that does."""

    call: ToolCall
    needs_approval: bool
    settings: RunSettings = RunSettings()


class Resumed(_Event, frozen=True, tag="resumed"):
    """A deferred call starts."""

    call_id: str


class NestedStarted(_Event, frozen=True, tag="nested_started"):
    """A tool, callback or workflow called `flue.run`. The events of that run have `id` as their parent."""

    id: str
    agent: str
    message: str
    key: str | None = None
    """The key that flue gave the run, if it has a conversation of its own."""


class NestedFinished(_Event, frozen=True, tag="nested_finished"):
    id: str
    envelope: Envelope


class Returned(_Event, frozen=True, tag="returned"):
    """The work ended in this reply or result without a tool call: a workflow returned, or the model wrote JSON."""

    text: str = ""
    value: Any = UNSET


class Answered(_Event, frozen=True, tag="answered"):
    """A model call ended. Only a turn whose `stop` is `end` enters the history."""

    message: AssistantMessage
    stop: Stop
    tokens: Tokens
    seconds: float


class StepFinished(_Event, frozen=True, tag="step_finished"):
    call_id: str
    name: str
    value: Any
    changes: Changes | None = None


class ToolFinished(_Event, frozen=True, tag="tool_finished"):
    result: ToolResult
    seconds: float = 0.0
    changes: Changes | None = None
    denial: Denial | None = None
    interrupted: bool = False
    terminal: bool = False
    value: Any = UNSET
    """The run's result, if this call gave it."""
    read_only: bool = False
    whole: str | None = None
    """The uncut text, if the result was too long for the model."""
    traceback: str | None = None


class Changed(_Event, frozen=True, tag="changed"):
    """A callback, hook or workflow wrote state or data."""

    changes: Changes


class Compacted(_Event, frozen=True, tag="compacted"):
    """From here on the history is `messages`. With `state` it is a checkpoint, and nothing earlier is needed."""

    messages: list[Message]
    state: dict[str, Any] | None = None
    call_ids: list[str] = []
    """The ids of all earlier tool calls, so that none is used again."""


class Summarized(_Event, frozen=True, tag="summarized"):
    """A model call made for a compaction."""

    model: str
    tokens: Tokens
    seconds: float


class Repaired(_Event, frozen=True, tag="repaired"):
    """The provider rejected something in the history so far, which is no longer sent."""

    dropped: Literal["reasoning", "images"]


class HarnessConnected(_Event, frozen=True, tag="harness_connected"):
    harness: HarnessInfo


class PlanStep(Value, frozen=True):
    text: str
    status: str


class Planned(_Event, frozen=True, tag="planned"):
    steps: list[PlanStep]


class FilesChanged(_Event, frozen=True, tag="files_changed"):
    paths: list[str]
    seen: dict[str, str] = {}
    """At a pause: a digest of each file as the model last saw it, so that the next run notices edits made meanwhile."""


class Settled(_Event, frozen=True, tag="settled"):
    """The last event of every run, admitted or not."""

    envelope: Envelope
    by_model: dict[str, Tokens] = {}
    """What each model used, unless the model that was asked for was the only one."""
    cache_breaks: int = 0
    """How many requests missed the provider's cache because the instructions or the tools had changed."""
    quotes: list[int] = []
    """For a private task, what each placeholder in the stored reply stands for. See `privacy.Concealer`."""


class Waiting(_Event, frozen=True, tag="waiting"):
    """Another run owns the conversation."""

    id: str


class Opened(_Event, frozen=True, tag="opened"):
    """Work begins."""

    agent: str
    id: str
    uid: str
    submission_id: str
    created: bool
    model: str
    store: str
    timeout: float


class TextDelta(_Event, frozen=True, tag="text_delta"):
    text: str


class ReasoningDelta(_Event, frozen=True, tag="reasoning_delta"):
    text: str


class ToolCallDelta(_Event, frozen=True, tag="tool_call_delta"):
    """More of a call's arguments, as JSON text. `index` counts the calls of the turn from 0."""

    index: int
    name: str
    text: str


class Retrying(_Event, frozen=True, tag="retrying"):
    """A model call failed and `model` is asked next. The deltas since the last turn are void."""

    reason: str
    model: str
    delay: float


class ToolStarted(_Event, frozen=True, tag="tool_started"):
    call: ToolCall


class DataWritten(_Event, frozen=True, tag="data"):
    name: str
    value: Any


class Logged(_Event, frozen=True, tag="log"):
    """A line for people: from a tool's `log()`, or a notice from flue."""

    text: str


Record = (
    Submitted
    | Prompted
    | Instructed
    | Withdrawn
    | Deferred
    | Resumed
    | NestedStarted
    | NestedFinished
    | Returned
    | Answered
    | StepFinished
    | ToolFinished
    | Changed
    | Compacted
    | Summarized
    | Repaired
    | HarnessConnected
    | Planned
    | FilesChanged
    | Settled
)
Event = (
    Record
    | Waiting
    | Opened
    | TextDelta
    | ReasoningDelta
    | ToolCallDelta
    | Retrying
    | ToolStarted
    | DataWritten
    | Logged
)
Listener = Callable[[Event], object]

"""Events as a tree: what happens inside a tool call, such as a subagent's work, hangs under that call."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import UNSET, Struct

from flue._util.text import to_json
from flue.display.wording import nested_as_call, nested_as_result
from flue.events import (
    Answered,
    Compacted,
    Deferred,
    Event,
    FilesChanged,
    HarnessConnected,
    Instructed,
    NestedFinished,
    NestedStarted,
    Planned,
    Prompted,
    Repaired,
    Resumed,
    Returned,
    Submitted,
    Summarized,
    ToolFinished,
    ToolStarted,
    Withdrawn,
)
from flue.messages import ToolCall

CallState = Literal["executed", "failed", "denied", "interrupted", "running", "waiting"]


class Call(Struct):
    """A tool call or a nested run. It has no `finished` while it runs or waits, or if its run ended first."""

    call: ToolCall
    start: float
    end: float
    parent: str | None = None
    finished: ToolFinished | None = None
    children: "list[Step]" = []
    is_nested_run: bool = False
    deferred: bool = False
    """Whether the call waits for approval, its own or that of a call before it."""
    running: bool = False
    """Whether its run is still going."""

    @property
    def state(self) -> CallState:
        if not (finished := self.finished):
            if self.deferred or any(isinstance(child, Call) and child.state == "waiting" for child in self.children):
                return "waiting"
            return "running" if self.running else "interrupted"
        if finished.interrupted:
            return "interrupted"
        return "denied" if finished.denial else "failed" if finished.result.is_error else "executed"


Notice = Compacted | Summarized | Repaired | HarnessConnected | Planned | FilesChanged | Withdrawn
Step = Submitted | Prompted | Instructed | Answered | Returned | Call | Notice


class Trace:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        """The top level of the current submission, in the order in which things began."""
        self._calls: dict[str, Call] = {}
        self._left_open: dict[str, Call] = {}
        """Calls that an earlier submission did not finish."""
        self._instructions = WholeInstructions()

    def apply(self, event: Event) -> Step | None:
        """Gives the step that `event` completes, if it completes one at the top level."""
        step: Step
        match event:
            case Submitted():
                self._left_open |= {id: call for id, call in self._calls.items() if not call.finished}
                self._calls = {}
                self.steps = [event]
                step = event
            case ToolStarted():
                self._start(event.call, event)
                return None
            case NestedStarted():
                self._start(nested_as_call(event), event).is_nested_run = True
                return None
            case Deferred():
                self._start(event.call, event).deferred = True
                return None
            case Resumed():
                self._call(event.call_id, event.parent, event.at).deferred = False
                return None
            case FilesChanged(paths=[]):
                return None
            case Returned() if self._follows_a_turn(event):  # the model wrote the result, and its turn shows that
                return None
            case NestedFinished():
                return self.apply(nested_as_result(event))
            case ToolFinished(result=result) if event.interrupted and result.call_id in self._left_open:
                self._left_open.pop(result.call_id).finished = event
                return None
            case ToolFinished(result=result):
                step = self._call(result.call_id, event.parent, event.at, result.name)
                step.finished = event
                step.start = event.at - event.seconds
                step.end = event.at
            case _ if isinstance(event, Prompted | Instructed | Answered | Returned | Notice):
                step = self._instructions.restore(event) if isinstance(event, Instructed) else event
                self._children_of(event.parent, event.at).append(step)
                if isinstance(event, Answered) and event.stop == "end":  # the calls of a cut turn are never run
                    for call in event.message.calls:
                        self._start(call, event)
            case _:
                return None
        return None if event.parent else step

    def _follows_a_turn(self, event: Event) -> bool:
        siblings = self._children_of(event.parent, event.at)
        return bool(siblings) and isinstance(siblings[-1], Answered)

    def _start(self, call: ToolCall, event: Event) -> Call:
        step = self._call(call.id, event.parent, event.at)
        step.call = call
        step.start = step.end = event.at
        return step

    def _call(self, id: str, parent: str | None, at: float, name: str = "") -> Call:
        """The step of a call in this submission. One that an earlier submission left open is shown anew."""
        if id not in self._calls:
            step = Call(ToolCall(id, name, ""), at, at, parent)
            if earlier := self._left_open.pop(id, None):
                step = Call(earlier.call, at, at, parent or earlier.parent, is_nested_run=earlier.is_nested_run)
            self._calls[id] = step
            self._children_of(step.parent, at).append(step)
        return self._calls[id]

    def _children_of(self, parent: str | None, at: float) -> list[Step]:
        if parent is None:
            return self.steps
        above = self._call(parent, None, at)
        above.end = max(above.end, at)
        return above.children


class WholeInstructions:
    """Restores instructions from the store, which keeps only the part that changed. Give it every such record."""

    def __init__(self) -> None:
        self._latest: dict[str | None, str] = {}

    def restore(self, event: Instructed) -> Instructed:
        text = event.whole(self._latest.get(event.parent, ""))
        self._latest[event.parent] = text
        return Instructed(text, at=event.at, parent=event.parent)


def walk(steps: Sequence[Step], depth: int = 0) -> Iterator[tuple[Step, int]]:
    for step in steps:
        yield step, depth
        if isinstance(step, Call):
            yield from walk(step.children, depth + 1)


def describe(step: Notice | Submitted) -> str:
    """One line for a step that is neither a message nor a call."""
    match step:
        case Submitted():
            return "the unfinished work was taken up again"
        case Compacted():
            return "compacted: a summary replaces the older turns"
        case Summarized():
            return f"{step.model} wrote a summary"
        case Repaired():
            return f"the provider rejected earlier {step.dropped}, which is no longer sent"
        case HarnessConnected(harness=harness):
            return f"{harness.id} {harness.version or ''} · session {harness.session_id}"
        case Planned():
            return "plan: " + "; ".join(f"{item.text} ({item.status})" for item in step.steps)
        case Withdrawn():
            return "the message was withdrawn, and is no longer sent to the model"
        case FilesChanged():
            return f"changed {', '.join(step.paths)}"


def returned_text(step: Returned) -> str:
    return step.text if step.value is UNSET else to_json(step.value).decode()

"""Events as a tree: what happens inside a tool call, such as a subagent's work, hangs under that call."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from flue.events import (
    Answered,
    Compacted,
    Event,
    FilesChanged,
    HarnessConnected,
    Planned,
    Prompted,
    Repaired,
    Submitted,
    Summarized,
    ToolFinished,
    ToolStarted,
)
from flue.messages import ToolCall

CallState = Literal["executed", "failed", "denied", "interrupted", "running"]


class Call(Struct):
    """A tool call. It has no `finished` while it runs, or if its run ended first."""

    call: ToolCall
    start: float
    end: float
    finished: ToolFinished | None = None
    children: "list[Step]" = []
    running: bool = False
    """Whether its run is still going."""

    @property
    def state(self) -> CallState:
        if not (finished := self.finished):
            return "running" if self.running else "interrupted"
        if finished.interrupted:
            return "interrupted"
        return "denied" if finished.denial else "failed" if finished.result.is_error else "executed"


Notice = Compacted | Summarized | Repaired | HarnessConnected | Planned | FilesChanged
Step = Submitted | Prompted | Answered | Call | Notice


class Trace:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        """The top level of the current submission, in the order in which things began."""
        self._calls: dict[str, Call] = {}
        self._earlier: dict[str, Call] = {}
        """Calls that an earlier submission left open."""

    def apply(self, event: Event) -> Step | None:
        """Gives the step that `event` completes, if it completes one at the top level."""
        step: Step
        match event:
            case Submitted():
                self._earlier |= {id: call for id, call in self._calls.items() if not call.finished}
                self.steps, self._calls, step = [event], {}, event
            case ToolStarted():
                started = self._call(event.call, event)
                started.call, started.start, started.end = event.call, event.at, event.at
                return None
            case ToolFinished(result=result) if event.interrupted and result.call_id in self._earlier:
                self._earlier.pop(result.call_id).finished = event
                return None
            case ToolFinished(result=result):
                step = self._call(self._recalled(result.call_id, result.name), event)
                step.finished, step.start, step.end = event, event.at - event.seconds, event.at
            case _ if isinstance(event, Prompted | Answered | Notice):
                self._siblings(event).append(step := event)
                if isinstance(event, Answered) and event.stop == "end":  # the calls of a cut turn are never run
                    for call in event.message.calls:
                        self._call(call, event).call = call
            case _:
                return None
        return None if event.parent else step

    def _call(self, call: ToolCall, event: Event) -> Call:
        if call.id not in self._calls:
            self._calls[call.id] = Call(call, event.at, event.at)
            self._siblings(event).append(self._calls[call.id])
        return self._calls[call.id]

    def _recalled(self, id: str, name: str = "") -> ToolCall:
        earlier = self._earlier.pop(id, None)
        return earlier.call if earlier else ToolCall(id, name, "")

    def _siblings(self, event: Event) -> list[Step]:
        if event.parent is None:
            return self.steps
        if event.parent not in self._calls:  # a durable tool of an earlier submission is being run again
            self._calls[event.parent] = Call(self._recalled(event.parent), event.at, event.at)
            self.steps.append(self._calls[event.parent])
        above = self._calls[event.parent]
        above.end = max(above.end, event.at)
        return above.children


def walk(steps: Sequence[Step], depth: int = 0) -> Iterator[tuple[Step, int]]:
    for step in steps:
        yield step, depth
        if isinstance(step, Call):
            yield from walk(step.children, depth + 1)


def describe(step: Notice | Submitted) -> str:
    """A step in which nobody speaks, as a line."""
    match step:
        case Submitted():
            return "the unfinished key was taken up again"
        case Compacted():
            return "compacted: older turns gave way to a summary"
        case Summarized():
            return f"{step.model} wrote a summary"
        case Repaired():
            return f"the provider rejected earlier {step.dropped}, which is no longer sent"
        case HarnessConnected(harness=harness):
            return f"{harness.id} {harness.version or ''} · session {harness.session_id}"
        case Planned():
            return "plan: " + "; ".join(f"{item.text} ({item.status})" for item in step.steps)
        case FilesChanged():
            return f"changed {', '.join(step.paths)}"

"""A conversation's records, folded into the state and into what its latest envelope reports."""

from typing import Any

from msgspec.structs import replace

from flue._util.text import from_json, to_json
from flue.envelope import Denial, HarnessInfo, Usage
from flue.events import (
    Answered,
    Changed,
    Compacted,
    FilesChanged,
    HarnessConnected,
    Record,
    Submitted,
    Summarized,
    ToolFinished,
)
from flue.messages import Tokens


class Tally:
    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        self.harness: HarnessInfo | None = None
        self._begin_message()
        self._begin_submission(0.0)

    def _begin_message(self) -> None:
        self.data: dict[str, list[Any]] = {}
        self.denied: list[Denial] = []
        self.artifacts: dict[str, None] = {}
        self.earlier: list[Usage] = []
        """Of the submissions before this one that worked on the same message."""

    def _begin_submission(self, at: float) -> None:
        self.started = at
        self.input = self.output = self.cached = self.turns = self.tool_calls = 0
        self.cost: float | None = 0.0
        self._mid_turn = False  # a harness tells its cost only when its turn ends

    def apply(self, record: Record) -> None:
        match record:
            case Answered() | Summarized():
                self.add(record.tokens)
                self._mid_turn = bool(self.harness and isinstance(record, Answered) and record.message.calls)
                self.turns += not (isinstance(record, Answered) and record.stop == "error")
            case ToolFinished() | Changed():
                if record.changes:
                    self.state.update(record.changes.state)
                    for name, more in record.changes.added.items():
                        self.state[name] = self.state[name] + more if type(more) is list else self.state[name] | more
                    for name, value in record.changes.data:
                        self.data.setdefault(name, []).append(value)
                if isinstance(record, ToolFinished):
                    self.tool_calls += not record.interrupted
                    self.denied += [record.denial] if record.denial else []
            case Submitted():
                self.earlier.append(self.usage(record.at))
                self._begin_submission(record.at)
                if record.message:
                    self._begin_message()
            case Compacted(parent=None, state=dict(state)):
                self.state = dict(state)
            case HarnessConnected():
                self.harness, self._mid_turn = record.harness, True
            case FilesChanged():
                self.artifacts |= dict.fromkeys(record.paths)

    def shortened(self, record: Record) -> Record:
        """The next record, with only what each value gained: a log of whole values could grow quadratically."""
        if not isinstance(record, ToolFinished | Changed) or not (changes := record.changes):
            return record
        state, added = dict(changes.state), {}
        for name, value in changes.state.items():
            if isinstance(value, list | dict) and isinstance(old := self.state.get(name), list | dict):
                start, whole = to_json(old)[:-1] + b",", to_json(value)
                if whole.startswith(start):
                    added[name] = from_json(whole[:1] + whole[len(start) :])
                    del state[name]
        return replace(record, changes=replace(changes, state=state, added=added))

    def usage(self, now: float) -> Usage:
        cost = None if self._mid_turn else self.cost and round(self.cost, 10)
        seconds = round(max(now - self.started, 0.0), 3)
        return Usage(self.input, self.output, self.cached, cost, self.turns, self.tool_calls, seconds)

    def add(self, tokens: Tokens) -> None:
        self.input += tokens.input
        self.output += tokens.output
        self.cached += tokens.cached
        self.cost = None if self.cost is None or tokens.cost is None else self.cost + tokens.cost

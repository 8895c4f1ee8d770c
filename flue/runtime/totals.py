"""Adds up a conversation's records into what its latest envelope reports."""

from typing import Any

from msgspec import UNSET

from flue.envelope import Denial, Envelope, HarnessInfo, Outcome, PendingCall, Problem, Usage
from flue.events import (
    Answered,
    Changed,
    Deferred,
    FilesChanged,
    HarnessConnected,
    NestedFinished,
    Record,
    Resumed,
    Submitted,
    Summarized,
    ToolFinished,
)
from flue.messages import Tokens


class Totals:
    def __init__(self, started: float = 0.0) -> None:
        self.harness: HarnessInfo | None = None
        self.last_at = started
        """The time of the latest record."""
        self._begin_message()
        self._begin_submission(started)

    def _begin_message(self) -> None:
        self.data: dict[str, list[Any]] = {}
        self.denied: list[Denial] = []
        self.pending: dict[str, Deferred] = {}
        """The calls that wait for approval, in any agent of the run, by id."""
        self.artifacts: dict[str, None] | None = None
        """The paths of the changed files, in order. None if nothing has looked for them."""
        self.model: str | None = None
        self._earlier_attempts: list[Usage] = []

    def _begin_submission(self, at: float) -> None:
        self._started = at
        self.by_model: dict[str, Tokens] = {}
        self._turns = 0
        self._tool_calls = 0
        self._tool_errors = 0
        self._cost_is_due = False  # a harness reports its cost only when its turn ends

    def attempts(self) -> list[Usage]:
        """The usage of each submission that has worked on the latest message."""
        return [*self._earlier_attempts, self.usage(self.last_at)]

    def apply(self, record: Record) -> None:
        match record:
            case Answered():
                self.add(record.message.model, record.tokens)
                self._cost_is_due = bool(self.harness and record.message.calls)
                if record.stop != "error":
                    self._turns += 1
                    self.model = record.message.model
            case Summarized():
                self.add(record.model, record.tokens)
                self._turns += 1
            case ToolFinished():
                self._count_call(record)
            case Deferred(needs_approval=True):
                self.pending[record.call.id] = record
            case Resumed():
                self.pending.pop(record.call_id, None)
            case NestedFinished():
                self._forget_pending_in(record.id)
            case Submitted():
                self._earlier_attempts = self.attempts()
                self._begin_submission(record.at)
                if record.message:
                    self._begin_message()
            case HarnessConnected():
                self.harness = record.harness
                self._cost_is_due = True
            case FilesChanged():
                self.artifacts = (self.artifacts or {}) | dict.fromkeys(record.paths)
        if isinstance(record, ToolFinished | Changed) and record.changes:
            for name, value in record.changes.data:
                self.data.setdefault(name, []).append(value)
        self.last_at = record.at

    def add(self, model: str, tokens: Tokens) -> None:
        self.by_model[model] = _sum([self.by_model[model], tokens]) if model in self.by_model else tokens

    def usage(self, now: float) -> Usage:
        tokens = _sum(list(self.by_model.values()))
        return Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cached_tokens=tokens.cached,
            cost=None if self._cost_is_due else tokens.cost,
            turns=self._turns,
            tool_calls=self._tool_calls,
            seconds=round(max(now - self._started, 0.0), 3),
            tool_errors=self._tool_errors,
        )

    def pending_calls(self) -> list[PendingCall]:
        return [PendingCall(id, record.call.name, record.call.input) for id, record in self.pending.items()]

    def envelope(
        self, now: float, problem: Problem | None, reply: str = "", result: Any = UNSET, **identity: Any
    ) -> Envelope:
        """`identity` holds the fields that say which run this is."""
        has_artifacts = self.harness or self.artifacts is not None
        return Envelope(
            outcome=_outcome(problem),
            message=None if problem else reply,
            error=problem,
            model=self.model,
            usage=self.usage(now),
            result=UNSET if problem else result,
            data={name: list(values) for name, values in self.data.items()},
            denied=list(self.denied),
            pending=self.pending_calls() if problem else [],
            harness=self.harness,
            artifacts=list(self.artifacts or ()) if has_artifacts else None,
            **identity,
        )

    def _count_call(self, record: ToolFinished) -> None:
        self.pending.pop(record.result.call_id, None)
        self._forget_pending_in(record.result.call_id)
        if not record.interrupted:
            self._tool_calls += 1
            self._tool_errors += record.result.is_error
        if record.denial:
            self.denied.append(record.denial)

    def _forget_pending_in(self, parent: str) -> None:
        if self.pending:
            self.pending = {id: record for id, record in self.pending.items() if record.parent != parent}


def _outcome(problem: Problem | None) -> Outcome:
    if problem is None:
        return "completed"
    return "aborted" if problem.type == "submission_aborted" else "failed"


def _sum(parts: list[Tokens]) -> Tokens:
    costs = [part.cost for part in parts if part.cost is not None]
    return Tokens(
        input=sum(part.input for part in parts),
        output=sum(part.output for part in parts),
        cached=sum(part.cached for part in parts),
        cache_written=sum(part.cache_written for part in parts),
        cost=round(sum(costs, 0.0), 10) if len(costs) == len(parts) else None,
    )

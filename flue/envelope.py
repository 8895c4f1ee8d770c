"""The one final value of a run, from which its output and exit status both derive."""

import traceback
from typing import Any, Generic, Literal, Self, TypeVar

from msgspec import UNSET, Struct
from msgspec.structs import astuple

from flue._util.redaction import mask
from flue._util.text import fix_surrogates, from_json, to_json
from flue.errors import ErrorType, FlueError, innermost, summary
from flue.messages import Value

T = TypeVar("T")

Outcome = Literal["completed", "failed", "aborted", "error"]


class Usage(Struct, frozen=True, rename="camel"):
    """What a run used, subagents included. `cost` is in USD, and None where a price is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    turns: int = 0
    tool_calls: int = 0
    seconds: float = 0.0
    tool_errors: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Usage(*(None if None in pair else round(sum(pair), 10) for pair in pairs))  # type: ignore[arg-type]


class Problem(Value, frozen=True):
    message: str
    type: ErrorType
    details: dict[str, Any] | None = None
    dev: str | None = None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Describe whatever ended a run, with secrets masked."""
        error = innermost(error)
        if not isinstance(error, Exception | SystemExit):
            return cls("the run was stopped by a signal or cancelled", "submission_aborted")
        if not isinstance(error, FlueError):
            message = f"{summary(error)}. This is a fault in flue; please report it with the traceback"
            error = FlueError("internal_error", message, dev="".join(traceback.format_exception(error)))
        details = error.details and from_json(mask(to_json(error.details).decode()))
        dev = error.dev and mask(fix_surrogates(error.dev))
        return cls(mask(fix_surrogates(error.message)), error.type, details, dev)


class Denial(Value, frozen=True):
    """A tool call that was refused."""

    tool: str
    arguments: dict[str, Any]
    reason: str


class PendingCall(Value, frozen=True):
    """A tool call that waits for approval."""

    call_id: str
    tool: str
    arguments: dict[str, Any]


class HarnessInfo(Struct, frozen=True, rename="camel"):
    id: str
    version: str | None
    session_id: str


class Envelope(Value, frozen=True, kw_only=True):
    """The envelope. Fields that do not apply are left out of its JSON."""

    id: str | None = None
    agent: str | None = None
    submission_id: str | None = None
    outcome: Outcome
    message: str | None = None
    error: Problem | None = None
    uid: str | None = None
    created: bool | None = None
    model: str | None = None
    """The model that answered last."""
    usage: Usage | None = None
    result: Any = UNSET
    data: dict[str, list[Any]] = {}
    denied: list[Denial] = []
    pending: list[PendingCall] = []
    harness: HarnessInfo | None = None
    artifacts: list[str] | None = None

    @classmethod
    def unadmitted(cls, error: BaseException, id: str | None = None) -> Self:
        """The envelope of a run that ended before anything was stored."""
        problem = Problem.of(error)
        if problem.type == "submission_aborted":
            return cls(outcome="aborted", error=problem)
        return cls(id=id, outcome="error", error=problem)

    def raise_if_failed(self) -> None:
        if problem := self.error:
            error = FlueError(problem.type, problem.message, problem.details, problem.dev)
            error.result = self
            raise error

    @property
    def exit_status(self) -> int:
        return {"completed": 0, "aborted": 130}.get(self.outcome, 1)

    @property
    def reply(self) -> str:
        """What the run gives back as text: its typed result as JSON, else its message."""
        return (self.message or "") if self.result is UNSET else to_json(self.result).decode()


class CallSummary(Value, frozen=True):
    """A finished tool call."""

    id: str
    name: str
    args: dict[str, Any]
    result: str
    """The text that the model was given."""
    is_error: bool = False


class Result(Envelope, Generic[T], frozen=True, kw_only=True):
    """What `flue.run` returns: the envelope, with `result` as its type, and the agent's tool calls."""

    result: T
    calls: list[CallSummary] = []

    @property
    def reply(self) -> str:
        """What the run gives back as text: its typed result as JSON, else its message."""
        return (self.message or "") if self.result is None else to_json(self.result).decode()

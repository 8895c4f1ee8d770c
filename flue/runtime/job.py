"""What to run, and how."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct

from flue._util.text import fix_surrogates, from_json, to_json
from flue.authoring.agent import Agent
from flue.authoring.render import Limits
from flue.errors import FlueError
from flue.inputs import DEFAULT_TIMEOUT, ID_LENGTH, TEXT_BYTES, check_nesting
from flue.interfaces.model import Model
from flue.messages import Attachment
from flue.models.providers import resolve_model
from flue.project.config import Project
from flue.runtime.approval import Policy
from flue.schemas.schema import Schema

DEFAULT_LIMITS = Limits(max_turns=500, timeout=DEFAULT_TIMEOUT)
LEAST_START_SECONDS = 5.0  # a short timeout is meant for the run, and must not fail a healthy start


class Job(Struct, kw_only=True):
    """One message to one conversation. Making one checks it."""

    message: str
    attachments: tuple[Attachment, ...] = ()
    id: str | None = None
    data: Any = UNSET
    uid: str | None = None
    new: bool = False
    key: str | None = None
    must_exist: bool = False
    private: bool = False
    """Store the message's length in place of its text."""

    def __post_init__(self) -> None:
        if len(self.message) > TEXT_BYTES:
            raise FlueError("usage_error", f"the message is over the limit of {TEXT_BYTES >> 20} MB; send less")
        if not self.message.strip():
            raise FlueError("usage_error", "the message is blank; say what the agent should do")
        if self.uid is not None and (self.new or self.data is not UNSET):
            other = "--new" if self.new else "--data"
            raise FlueError("usage_error", f"--uid continues a conversation and {other} creates one; drop one of them")
        if self.key is not None and self.id is None:
            raise FlueError("usage_error", "--key belongs to a conversation; name it with --id")
        self.message = fix_surrogates(self.message)
        self.id = checked_name("--id", self.id)
        self.uid = checked_name("--uid", self.uid)
        self.key = checked_name("--key", self.key)
        if self.data is not UNSET:
            self.data = _checked_data(self.data)


class Setup(Struct, frozen=True, kw_only=True):
    """What all the runs of one command share."""

    project: Project
    model: str | Model | None = None
    """Overrides the agent's."""
    keep_model: bool = False
    """Prefer the model that the conversation last used to the default one."""
    models: Callable[[str | Model], Model] | None = None
    """Stands in for the providers, for every model of the run."""
    models_only: bool = False
    """The model's turns are scripted, recorded or replayed, which a harness's cannot be."""
    limits: Limits = Limits()
    retries: int = 0
    """How many of the key's earlier submissions count against the limits, because nobody chose to repeat them."""
    result: Schema | None = None
    typed: bool = False
    """Give the result as its type, not as JSON."""
    policy: Policy = Policy()
    protected: tuple[Path, ...] = ()
    """Files that a later run obeys, such as the agent's own, which workspace tools must not write."""
    hidden: tuple[Path, ...] = ()
    """Files with secrets, which workspace tools must not read."""
    resume: str | None = None
    """The harness session to continue."""
    watchdog: Callable[[float], AbstractContextManager[object]] = nullcontext
    """Interrupts code that still blocks the event loop after so many seconds, as only the process's owner may."""

    def resolve(self, model: str | Model) -> Model:
        return self.models(model) if self.models else resolve_model(model, self.project.config)

    @property
    def timeout(self) -> float:
        """The caller's, for what happens before the agent has set its own."""
        return self.limits.timeout or DEFAULT_TIMEOUT

    @property
    def start_seconds(self) -> float:
        return max(self.timeout, LEAST_START_SECONDS)


def as_agent(function: Callable[[], str | None]) -> Agent:
    return function if isinstance(function, Agent) else Agent(function)


def db_entry(db: object) -> tuple[Path, ...]:
    """The file that a store setting would import, if any."""
    return (Path(str(db)).absolute(),) if str(db).endswith(".py") else ()


def checked_name(flag: str, name: str | None) -> str | None:
    if name is not None and not (isinstance(name, str) and 0 < len(name) <= ID_LENGTH and "\0" not in name):
        raise FlueError("usage_error", f"{flag} takes text of 1 to {ID_LENGTH} characters, without NUL")
    return name and fix_surrogates(name)


def _checked_data(data: Any) -> Any:
    try:
        encoded = to_json(data)
        if len(encoded) > TEXT_BYTES:
            raise ValueError(f"it is over the limit of {TEXT_BYTES >> 20} MB")
        if hasattr(data, "model_validate_json"):
            again = data.model_validate_json(encoded)
            if again != data and (to_json(again) != encoded or b'"**********"' in encoded):
                raise ValueError("its JSON does not give it back, as with a SecretStr or an alias; pass a dict")
        data = from_json(encoded)
    except (TypeError, ValueError, RecursionError) as error:
        raise FlueError("invalid_request", f"the creation data cannot be stored: {error}") from None
    check_nesting(data, "the creation data", "invalid_request")
    return data

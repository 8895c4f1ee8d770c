"""What to run (`RunInput`), and how (`RunOptions`)."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from flue._util.text import fix_surrogates, from_json, to_json
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.render import Limits
from flue.errors import FlueError, option
from flue.events import RunSettings
from flue.inputs import DEFAULT_TIMEOUT, ID_LENGTH, TEXT_BYTES, check_nesting
from flue.interfaces.model import Model, Thinking
from flue.interfaces.stand_in import StandIn
from flue.messages import Attachment, Text, UserMessage
from flue.runtime.policy import Policy
from flue.schemas.schema import Schema
from flue.toolset import AskUser

DEFAULT_LIMITS = Limits(max_turns=500, timeout=DEFAULT_TIMEOUT)
LEAST_START_SECONDS = 5.0  # a short timeout is meant for the run, and must not fail a healthy start


class RunInput(Struct, kw_only=True):
    """One message to one conversation, or the decisions on its pending calls. It is checked when it is made."""

    message: str = ""
    attachments: tuple[Attachment, ...] = ()
    id: str | None = None
    data: Any = UNSET
    uid: str | None = None
    new: bool = False
    key: str | None = None
    key_is_automatic: bool = False
    """Whether flue made the key for a nested run. The outer run's key is then the one that is bound to a model."""
    approve: tuple[str, ...] = ()
    reject: tuple[str, ...] = ()
    must_exist: bool = False
    data_must_match: bool = False
    """Refuse the input if the conversation exists with other creation data. Otherwise `data` is then ignored."""
    private: bool = False
    """Store the message's length in place of its text."""
    batch_key: str | None = None
    """The key of the batch that this is a line of. It is empty for a batch without a key."""
    keep_completed: bool = False
    """Accept the answer of a key that was completed with another model."""
    state: dict[str, Any] = {}
    """Values to put into the conversation's state before the work begins."""

    def __post_init__(self) -> None:
        self._check_message()
        if self.uid is not None and (self.new or self.data is not UNSET):
            other = option("new" if self.new else "data")
            message = f"{option('uid')} continues a conversation and {other} creates one; drop one of them"
            raise FlueError("usage_error", message)
        if self.key is not None and self.id is None and not self.key_is_automatic:
            raise FlueError("usage_error", f"{option('key')} belongs to a conversation; name it with {option('id')}")
        self.message = fix_surrogates(self.message)
        self.id = checked_name(option("id"), self.id)
        self.uid = checked_name(option("uid"), self.uid)
        self.key = checked_name(option("key"), self.key)
        if self.data is not UNSET:
            self.data = _checked_data(self.data)

    @property
    def decides(self) -> bool:
        """Whether it continues a run that waits for approval."""
        return bool(self.approve or self.reject)

    @property
    def data_or_none(self) -> Any:
        return None if self.data is UNSET else self.data

    def user_message(self) -> UserMessage:
        return UserMessage((Text(self.message), *(attachment.part() for attachment in self.attachments)))

    def _check_message(self) -> None:
        if not isinstance(self.message, str):
            raise FlueError("usage_error", f"the message is a {type(self.message).__name__}; give it as text")
        if len(self.message) > TEXT_BYTES:
            raise FlueError("usage_error", f"the message is over the limit of {TEXT_BYTES >> 20} MB; send less")
        deciding = option("approve" if self.approve else "reject")
        if not self.decides:
            if not self.message.strip():
                raise FlueError("usage_error", "the message is blank; say what the agent should do")
        elif self.id is None and self.uid is None:
            raise FlueError("usage_error", f"{deciding} continues a conversation; name it with {option('id')}")
        elif (self.message or self.attachments) and self.key is None:
            message = f"{deciding} continues the last message, and a new message rejects what is pending; drop one"
            raise FlueError("usage_error", message)


class RunOptions(Struct, frozen=True, kw_only=True):
    """The settings of a run. A Runner holds the defaults."""

    model: str | Model | None = None
    """Overrides the agent's model."""
    thinking: Thinking | None = None
    keep_model: bool = False
    """Prefer the model that the conversation last used to the default one."""
    stand_in: StandIn | None = None
    """Takes the place of every model of the run."""
    is_single_run: bool = False
    """Whether the run is all that its command or call does, unlike a line of a batch or a prompt in an editor."""
    limits: Limits = Limits()
    earlier_attempts: int = 0
    """How many of the key's earlier submissions were automatic attempts, whose usage counts as this run's."""
    rate_limit_timeout: float = 0.0
    """For how many seconds a rate-limited call is retried, beyond the usual retries."""
    result: Schema | None = None
    typed: bool = False
    """Give a `Result`, whose `result` has its Python type, in place of a plain envelope."""
    policy: Policy = Policy()
    ask_user: AskUser | None = None
    resources: Mapping[Any, Any] = {}
    """Maps a resource's factory or type to what replaces it."""
    mcp: tuple[McpConnection, ...] = ()
    """Servers to offer beside the agent's own, which win where names clash."""
    protected: tuple[Path, ...] = ()
    """Files that workspace tools must not change because a later run executes them, such as the agent's own."""
    hidden: tuple[Path, ...] = ()
    """Files with secrets, which workspace tools must not read."""
    harness_session: str | None = None
    """The session of a harness to continue."""
    watchdog: Callable[[float], AbstractContextManager[object]] = nullcontext
    """Interrupts code that still blocks the event loop after so many seconds. Only a process's owner may do that."""

    @property
    def timeout(self) -> float:
        """The caller's timeout, which bounds what happens before the agent has set its own."""
        return self.limits.timeout or DEFAULT_TIMEOUT

    @property
    def start_seconds(self) -> float:
        return max(self.timeout, LEAST_START_SECONDS)

    def settings(self) -> RunSettings:
        """What is stored with a pending call."""
        return RunSettings(
            model=self.model if isinstance(self.model, str) else None,
            thinking=self.thinking,
            max_turns=self.limits.max_turns,
            max_cost=self.limits.max_cost,
            timeout=self.limits.timeout,
            schema=self.result.given if self.result else None,
            approval=self.policy.mode,
            allow_tools=self.policy.allow,
            deny_tools=self.policy.deny,
            confirm_tools=self.policy.confirm,
        )

    def continuing(self, paused: RunSettings) -> "RunOptions":
        """These options, with the paused run's settings where they set none. The lists of tools add up."""
        result = self.result
        if result is None and paused.schema is not None:
            from flue.schemas.json_schema import JsonSchema

            result = JsonSchema(paused.schema, "the paused run's schema")
        policy = self.policy
        return replace(
            self,
            model=self.model or paused.model,
            thinking=self.thinking or paused.thinking,
            limits=self.limits.over(Limits(paused.max_turns, paused.max_cost, paused.timeout)),
            result=result,
            policy=Policy(
                policy.mode or paused.approval,
                _union(paused.allow_tools, policy.allow),
                _union(paused.deny_tools, policy.deny),
                _union(paused.confirm_tools, policy.confirm),
                policy.ask,
            ),
        )


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))


def db_entry(db: object) -> tuple[Path, ...]:
    """The file that a store setting would import, if any."""
    return (Path(str(db)).absolute(),) if str(db).endswith(".py") else ()


def checked_name(label: str, name: str | None) -> str | None:
    if name is not None and not (isinstance(name, str) and 0 < len(name) <= ID_LENGTH and "\0" not in name):
        raise FlueError("usage_error", f"{label} takes text of 1 to {ID_LENGTH} characters, without NUL")
    return name and fix_surrogates(name)


def _checked_data(data: Any) -> Any:
    try:
        encoded = to_json(data)
        if len(encoded) > TEXT_BYTES:
            raise ValueError(f"it is over the limit of {TEXT_BYTES >> 20} MB")
        if hasattr(data, "model_validate_json"):
            again = data.model_validate_json(encoded)
            if again != data and (to_json(again) != encoded or b'"**********"' in encoded):
                raise ValueError("it does not survive a JSON round trip, as with a SecretStr or an alias; pass a dict")
        data = from_json(encoded)
    except (TypeError, ValueError, RecursionError) as error:
        raise FlueError("invalid_request", f"the creation data cannot be stored: {error}") from None
    check_nesting(data, "the creation data", "invalid_request")
    return data

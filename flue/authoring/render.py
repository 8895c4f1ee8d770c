"""A render: one call of an agent function, whose hooks fill an `AgentSpec`."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from flue._util.text import fix_surrogates
from flue.authoring.agent import Agent
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.model_choice import ModelChoice
from flue.authoring.state import State
from flue.authoring.tools import Tool
from flue.errors import FlueError, Stop, user_code_error
from flue.interfaces.model import Model
from flue.messages import Attachment
from flue.schemas.schema import Schema

if TYPE_CHECKING:
    from flue.interfaces.sandbox import Sandbox
    from flue.interfaces.skill import Skill


class Delivery(Struct, frozen=True):
    """The message being answered."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    conversation_id: str = ""


class Limits(Struct, frozen=True):
    max_turns: int | None = None
    max_cost: float | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 < value < float("inf")):
                raise FlueError("usage_error", f"{name} must be a number above 0, not {value!r}")

    def over(self, other: "Limits") -> "Limits":
        """These limits, and `other`'s where these set none."""
        return Limits(*(getattr(self, name) or getattr(other, name) for name in self.__struct_fields__))


class Subagent(Struct, frozen=True):
    agent: Agent
    description: str
    model: "str | Model | None" = None


class Harness(Struct, frozen=True):
    command: str | tuple[str, ...]
    """A preset's name, or a command line."""
    cwd: str | None = None
    model: str | None = None
    env: dict[str, str] = {}


class Inputs(Struct, frozen=True):
    """What hooks can read."""

    delivery: Delivery
    state: State
    data: Any = None
    earlier_state: dict[str, Any] | None = None
    """Values to read in place of the current ones, to repeat an earlier render. Writes still go to `state`."""


class AgentSpec(Struct):
    """What an agent asked for."""

    inputs: Inputs
    instructions: list[str] = []
    model: ModelChoice | None = None
    harness: Harness | None = None
    limits: Limits | None = None
    result: Schema | None = None
    tools: dict[str, Tool] = {}
    subagents: dict[str, Subagent] = {}
    mcp: dict[str, McpConnection] = {}
    sandbox: "Sandbox | None" = None
    sandbox_tools: frozenset[str] | None = None
    """The workspace tools to offer, if not all."""
    sandbox_status: bool = False
    skills: "list[Skill | Path]" = []
    status: dict[str, list[str]] = {}
    """The texts of `use_status`, by the kind of message that they go into."""
    on_start: list[Callable[..., Any]] = []
    on_finish: list[Callable[..., Any]] = []
    tool_hooks: list[Callable[..., Any]] = []
    model_hooks: list[Callable[..., Any]] = []
    claimed: set[tuple[str, str]] = set()

    @property
    def status_texts(self) -> list[str]:
        return [text for texts in self.status.values() for text in texts]

    def claim(self, kind: str, name: str = "") -> None:
        """Refuse a second thing of this kind and name."""
        if not isinstance(name, str):
            raise TypeError(f"a {kind} name is text, not {name!r}")
        if (kind, name) in self.claimed:
            raise ValueError(
                f"duplicate {kind} name {name!r}; rename one" if name else f"{kind}() was called twice; call it once"
            )
        self.claimed.add((kind, name))


rendering: ContextVar[AgentSpec | None] = ContextVar("rendering", default=None)


def current(hook: str) -> AgentSpec:
    """The spec that the render under way is filling. `hook` names the caller, for the error if there is none."""
    if (spec := rendering.get()) is None:
        raise RuntimeError(f"{hook}() was called outside a render; call hooks in the body of an @agent function")
    return spec


def render(agent: Agent, inputs: Inputs) -> AgentSpec:
    spec = AgentSpec(inputs)
    token = rendering.set(spec)
    try:
        returned: object = agent.describe()
    except Stop as stop:
        raise stop.as_error() from None
    except (Exception, SystemExit) as error:
        if isinstance(error, FlueError) and error.type != "usage_error":
            raise
        raise user_code_error("agent_error", f"agent {agent.name!r} failed", error) from error
    finally:
        rendering.reset(token)
    if inspect.iscoroutine(returned):
        returned.close()
    if not isinstance(returned, str | None):
        found = type(returned).__name__
        raise FlueError("agent_error", f"agent {agent.name!r} returned a {found}; return its instructions, or None")
    texts = [returned, *spec.instructions]
    spec.instructions = [fix_surrogates(text) for text in texts if text and not text.isspace()]
    return spec

"""One call of an agent function, and the plain value that it gives."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from msgspec import Struct

from flue.authoring.agent import Agent
from flue.authoring.shapes import Shape
from flue.authoring.state import State
from flue.authoring.tools import Tool
from flue.errors import FlueError, blame
from flue.messages import Attachment
from flue.text import mend

if TYPE_CHECKING:
    from flue.models.model import Model
    from flue.workspace.context.skills import Skill
    from flue.workspace.sandboxes.interface import Sandbox

Thinking = Literal["off", "low", "medium", "high", "max"]
_THINKING = get_args(Thinking)


class Delivery(Struct, frozen=True):
    """The message being answered."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    conversation_id: str = ""


class ModelChoice(Struct, frozen=True):
    model: "str | Model | None" = None
    thinking: Thinking | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    context_window: int | None = None
    fallbacks: "tuple[str | Model, ...]" = ()
    compaction: bool = True

    def __post_init__(self) -> None:
        for model in (self.model or "", *self.fallbacks):
            if not isinstance(model, str) and not hasattr(model, "answer"):
                raise TypeError(f'a model is "provider/model" or a flue.Model, not a {type(model).__name__}')
        if self.thinking is not None and self.thinking not in _THINKING:
            raise ValueError(f"thinking must be one of {', '.join(_THINKING)}, not {self.thinking!r}")
        for name, tokens in (("max_tokens", self.max_tokens), ("context_window", self.context_window)):
            if tokens is not None and not (isinstance(tokens, int) and tokens > 0):
                raise ValueError(f"{name} must be a whole number above 0, not {tokens!r}")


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


class McpConnection(Struct, frozen=True):
    name: str
    url: str | None = None
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    tools: tuple[str, ...] | None = None
    optional: bool = False
    cwd: str | None = None


class Inputs(Struct, frozen=True):
    """What hooks can read."""

    delivery: Delivery
    state: State
    data: Any = None


class Render(Struct):
    """What an agent asked for."""

    inputs: Inputs
    instructions: list[str] = []
    model: ModelChoice | None = None
    harness: Harness | None = None
    limits: Limits | None = None
    result: Shape | None = None
    tools: dict[str, Tool] = {}
    subagents: dict[str, Subagent] = {}
    mcp: dict[str, McpConnection] = {}
    sandbox: "Sandbox | None" = None
    sandbox_tools: frozenset[str] | None = None
    """The workspace tools to offer, if not all."""
    skills: "list[Skill | Path]" = []
    on_start: list[Callable[[], Any]] = []
    on_finish: list[Callable[[], Any]] = []
    claimed: set[tuple[str, str]] = set()

    def claim(self, kind: str, name: str = "") -> None:
        """Refuse a second thing of this kind and name."""
        if not isinstance(name, str):
            raise TypeError(f"a {kind} name is text, not {name!r}")
        if (kind, name) in self.claimed:
            raise ValueError(
                f"duplicate {kind} name {name!r}; rename one" if name else f"{kind}() was called twice; call it once"
            )
        self.claimed.add((kind, name))


rendering: ContextVar[Render | None] = ContextVar("rendering", default=None)


def current(hook: str) -> Render:
    if (render := rendering.get()) is None:
        raise RuntimeError(f"{hook}() was called outside a render; call hooks in the body of an @agent function")
    return render


def render(agent: Agent, inputs: Inputs) -> Render:
    token = rendering.set(result := Render(inputs))
    try:
        returned: object = agent()
    except (Exception, SystemExit) as error:
        if isinstance(error, FlueError) and error.type != "usage_error":
            raise
        raise blame("agent_error", f"agent {agent.name!r} failed", error) from error
    finally:
        rendering.reset(token)
    if inspect.iscoroutine(returned):
        returned.close()
    if not isinstance(returned, str | None):
        found = type(returned).__name__
        raise FlueError("agent_error", f"agent {agent.name!r} returned a {found}; return its instructions, or None")
    result.instructions = [mend(text) for text in (returned, *result.instructions) if text and not text.isspace()]
    return result

"""A run, the agents at work in it, and the middleware around their calls."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec import UNSET, Struct
from msgspec.structs import replace

from flue._util.redaction import Redactor, mask
from flue._util.shared import SharedContexts
from flue.authoring.agent import Agent
from flue.authoring.model_choice import ModelChoice
from flue.authoring.render import AgentSpec, Inputs, render
from flue.authoring.tools import Tool
from flue.envelope import Denial, Result
from flue.errors import FlueError
from flue.events import Event, Listener, Logged, Record
from flue.interfaces.model import Model, Request, Response, Thinking
from flue.interfaces.stand_in import StandIn
from flue.messages import ToolCall
from flue.models.providers import resolve_model
from flue.project.config import Project
from flue.runtime.conversation import Conversation
from flue.runtime.history import History
from flue.runtime.model_objects import ModelObjects
from flue.runtime.options import RunOptions
from flue.runtime.policy import Policy
from flue.runtime.resources import Resources
from flue.runtime.totals import Totals
from flue.schemas.schema import Schema
from flue.toolset import Toolset, ToolsetContext

E = TypeVar("E", bound=BaseException)
C = TypeVar("C")
T = TypeVar("T")

DRY_RUN = "flue/echo"
_NO_CHOICE = ModelChoice()

Decisions = dict[str, ToolCall | None]
"""Maps the id of each call that the user has decided on to the call as it was approved, or to None if rejected."""


class Paused(BaseException):
    """A call waits for approval, so every call around it stays open. `except Exception` does not catch this."""


class Services(Struct, frozen=True):
    """The parts of a Runner that its runs use."""

    project: Project
    middleware: "tuple[Middleware, ...]"
    shared: SharedContexts
    process_resources: Resources
    run_child: "Callable[[AgentRun], Awaitable[None]]"
    """Opens what a subagent needs, and drives it to its end."""
    run_nested: Callable[..., Awaitable[Result[Any]]]
    """What `flue.run` does inside a run."""


class Driver(Struct, frozen=True):
    """What does an agent's work: the model loop, a workflow's function or an ACP harness."""

    model: str
    """The name to store and show as the run's model."""
    work: "Callable[[AgentRun], Awaitable[None]]"


class Run:
    """What all the agents of one submission share."""

    def __init__(
        self,
        services: Services,
        options: RunOptions,
        conversation: Conversation,
        redactor: Redactor,
        outer: "Run | None" = None,
    ) -> None:
        self.services = services
        self.project = services.project
        self.options = options
        self.conversation = conversation
        self.redactor = redactor
        self.outer = outer
        """For a nested run with a conversation of its own: the run around it."""
        self.decisions: Decisions = outer.decisions if outer else {}
        self.decisions_used: asyncio.Event = outer.decisions_used if outer else asyncio.Event()
        """Set when the last of `decisions` has reached its call."""
        self.always_allowed: set[str] = outer.always_allowed if outer else set()
        """The tools for which the user has answered "always"."""
        self.question_lock: asyncio.Lock = outer.question_lock if outer else asyncio.Lock()
        """The user is asked about one call at a time."""
        self.has_key = False
        self.was_paused = False
        """Whether this submission continues one that waited for approval."""
        self.cache_breaks = 0
        """How many requests could not use the provider's cache, because the instructions or tools had changed."""
        self.ended = False
        self.failure: BaseException | None = None
        conversation.on_failure = self.fail

    def fail(self, error: E) -> E:
        """Mark the run as failed, and give the error to raise. The run fails even if the user's code catches it."""
        self.failure = self.failure or error
        if self.outer:
            self.outer.fail(error)
        return error

    def raise_if_failed(self) -> None:
        if self.outer:
            self.outer.raise_if_failed()
        if self.failure:
            raise self.failure


class AgentRun:
    """One agent at work, with a history of its own: the main agent, a subagent, a nested run or a tool's prompt."""

    def __init__(
        self,
        run: Run,
        agent: Agent,
        inputs: Inputs,
        history: History,
        *,
        parent: "AgentRun | None" = None,
        id: str | None = None,
        model: str | Model | None = None,
        result: Schema | None = None,
    ) -> None:
        self.run = run
        self.agent = agent
        self.inputs = inputs
        self.history = history
        self.parent = parent
        self.id = id
        """The `parent` of its events: the id of a tool call or a nested run, or None for the main agent."""
        self.model_override = model
        self.result_override = result
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_subagent = False
        """Whether it shares its parent's workspace and model settings."""
        self.can_wait: bool = parent.can_wait if parent else True
        """Whether a call can stay open for approval, because a later run will come back to it."""
        self.policies: tuple[Policy, ...] = parent.policies if parent else (run.options.policy,)
        self.inner_middleware: tuple[Middleware, ...] = parent.inner_middleware if parent else ()
        """The limits and the Runner's middleware, which children inherit."""
        self.totals: tuple[Totals, ...] = parent.totals if parent else ()
        """The totals of the nested runs that its records count for."""
        self.resources: Resources = parent.resources if parent else Resources(run.options.resources)
        self.listeners: tuple[Listener, ...] = parent.listeners if parent else ()
        """The `on_event` callbacks of the nested runs that it is part of."""
        self.stand_in: StandIn | None = parent.stand_in if parent else run.options.stand_in
        self.thinking: Thinking | None = parent.thinking if parent else run.options.thinking
        """The caller's setting, which overrides the agent's."""
        self.started_by_hook_of: AgentRun | None = None
        """For a nested run that a hook started: the agent with that hook, whose hooks do not wrap this run."""
        self.default_model: str | Model | None = None
        """The model to use if neither the caller nor the agent names one, in place of the project's default."""
        self.middleware: Sequence[Middleware] = ()
        self.toolset = Toolset()
        self.typed_result: Any = UNSET
        """The result as its Python type, which may not survive a JSON round trip."""
        self.cache_key = ""
        self._models: dict[tuple[object, ...], list[Model]] = {}
        self._model_objects = ModelObjects()
        self._prepared: list[Model] = []
        self.render()

    def render(self) -> AgentSpec:
        try:
            spec = render(self.agent, self.inputs)
        except FlueError as error:
            if error.type == "stopped":
                self.run.fail(error)
            raise
        if spec.model:
            spec.model = self._model_objects.stabilize(spec.model, lambda: render(self.agent, self.inputs).model)
        spec.result = self.result_override or spec.result
        if self.id is None and not self.parent:
            spec.mcp = {connection.name: connection for connection in self.run.options.mcp} | spec.mcp
        self._spec = spec
        self._state_version = self.inputs.state.version
        return spec

    @property
    def spec(self) -> AgentSpec:
        """The last render, or a new one if the state has changed since."""
        return self._spec if self._state_version == self.inputs.state.version else self.render()

    @property
    def model_choice(self) -> ModelChoice:
        if self._spec.model:
            return self._spec.model
        if self.parent and self.is_subagent:
            return replace(self.parent.model_choice, model=None, tool_choice=None)
        return _NO_CHOICE

    @property
    def asked_model(self) -> str | Model | None:
        """The model that the caller or the agent names. None means the parent's, or else the project's default."""
        return self.model_override or self.model_choice.model or self.default_model

    @property
    def is_dry_run(self) -> bool:
        """A dry run's children are dry runs too, whatever models they name."""
        if self.parent and self.parent.is_dry_run:
            return True
        if self.asked_model or self.parent or self.agent.is_workflow:  # a workflow's agents may name real models
            return self.asked_model == DRY_RUN
        return self.run.project.config.default_model == DRY_RUN

    def models(self) -> list[Model]:
        """The model to ask, then its fallbacks. `Fallback` removes a model that has failed from this list."""
        if self.parent and self._uses_model_of(self.parent):
            return self.parent.models()
        wanted = [self.asked_model or self.run.project.config.default_model, *self.model_choice.fallbacks]
        if self.is_dry_run or wanted[0] == DRY_RUN:
            wanted = [DRY_RUN]  # a dry run needs no key for the models that it will never ask
        key = tuple(model if isinstance(model, str) else id(model) for model in wanted)
        if key not in self._models:
            self._models[key] = [self.resolve(model) for model in wanted]
        return self._models[key]

    def headers_are_for(self, model: Model) -> bool:
        """Whether `model` is of the provider that `use_model`'s headers were meant for. They may hold its token."""
        if self.parent and self.is_subagent and not self._spec.model:
            return self.parent.headers_are_for(model)
        meant = self.model_choice.model or self.model_override or self.default_model
        if not meant and self.parent and self._uses_model_of(self.parent):
            return self.parent.headers_are_for(model)
        meant = meant or self.run.project.config.default_model
        name = meant.strip() if isinstance(meant, str) else meant.name
        if isinstance(meant, str) and "/" not in name:  # a display name
            from flue.models.providers.names import name_for

            with suppress(FlueError):
                name = name_for(name, self.run.project.config)
        return bool(self.stand_in) or name.partition("/")[0] == model.name.partition("/")[0]

    async def prepare_models(self) -> None:
        """Let the models check their credentials, unless they have. A later render may choose other models."""
        models = self.models()
        if models is not self._prepared:
            try:
                for model in list(models):
                    await model.prepare()
            except FlueError as error:
                raise self.run.fail(error) from None
            self._prepared = models

    def _uses_model_of(self, parent: "AgentRun") -> bool:
        has_own_model = self.asked_model or self.is_dry_run or self.stand_in is not parent.stand_in
        return not (has_own_model or parent.agent.is_workflow)

    def resolve(self, model: str | Model) -> Model:
        stand_in = self.stand_in
        try:
            return stand_in.instead_of(model) if stand_in else resolve_model(model, self.run.project.config)
        except FlueError as error:  # otherwise a subagent without its model would be a mere error result
            raise self.run.fail(error) from None

    async def record(self, record: Record) -> None:
        if self.run.ended:  # a tool that was abandoned must not write after the outcome
            raise asyncio.CancelledError
        record = self._with_parent(record)
        await self.run.conversation.record(record)
        if self.id is not None and record.parent == self.id:
            self.history.apply(record)
        for totals in self.totals:
            totals.apply(record)
        self._tell_listeners(record)

    def emit(self, event: Event) -> None:
        event = self._with_parent(event)
        self.run.conversation.emit(event)
        self._tell_listeners(event)

    def notify(self, text: str) -> None:
        self.emit(Logged(mask(text)))

    def toolset_context(self) -> ToolsetContext:
        run = self.run
        location = run.conversation.store.location
        return ToolsetContext(
            finished_calls=lambda: self.history.progress.calls,
            project=run.project,
            notify=self.notify,
            shared=run.services.shared,
            store_file=Path(location) if "://" not in location and location != ":memory:" else None,
            protected=run.options.protected,
            hidden=run.options.hidden,
            ask_user=run.options.ask_user,
        )

    def _tell_listeners(self, event: Event) -> None:
        for listener in self.listeners:
            try:
                listener(event)
            except FlueError as error:
                self.run.fail(error)

    def _with_parent(self, event: Any) -> Any:
        return replace(event, parent=self.id) if self.id and event.parent is None else event


class ModelCall(Struct, frozen=True):
    agent_run: AgentRun
    model: Model
    request: Request
    is_summary: bool = False
    """Whether it asks for a compaction's summary, which is not streamed to the user."""
    attempt: int = 1
    paid_for: list[Response] = []
    """Every response that a provider has given for this call so far. A hook may ask more than once."""


class ToolInvocation(Struct, frozen=True):
    agent_run: AgentRun
    call: ToolCall
    tools: Mapping[str, Tool]
    must_wait: bool = False
    """Whether an earlier call of the same turn waits for approval, so that this one must not start yet."""
    denials: list[Denial] = []
    """Why the call was refused, unless a later try was allowed. A hook may catch the error, but cannot hide it."""


class Middleware:
    """Wraps the work of every agent of a run. Each method passes through unless it is overridden."""

    def prepare(self, agent_run: AgentRun) -> None:
        """Raise a `FlueError` to refuse the agent. For the main agent, nothing has been stored yet."""

    async def run(self, agent_run: AgentRun, proceed: Callable[[AgentRun], Awaitable[None]]) -> None:
        await proceed(agent_run)

    async def model_call(self, call: ModelCall, proceed: Callable[[ModelCall], Awaitable[Response]]) -> Response:
        return await proceed(call)

    async def tool_call(self, invocation: ToolInvocation, proceed: Callable[[ToolInvocation], Awaitable[Any]]) -> Any:
        """`proceed` gives the tool's value, or raises its error."""
        return await proceed(invocation)


ProceedWithModel = Callable[[ModelCall], Awaitable[Response]]
ProceedWithTool = Callable[[ToolInvocation], Awaitable[Any]]


def chain(
    middleware: Sequence[Middleware], method: str, innermost: Callable[[C], Awaitable[T]]
) -> Callable[[C], Awaitable[T]]:
    """`innermost`, wrapped in that method of each middleware. The first middleware is the outermost."""
    for item in reversed(middleware):
        if getattr(type(item), method) is not getattr(Middleware, method):
            innermost = partial(getattr(item, method), proceed=innermost)
    return innermost

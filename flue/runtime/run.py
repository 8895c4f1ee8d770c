"""What the parts of one run share, and one agent's strand of it."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import UNSET
from msgspec.structs import replace

from flue._util.redaction import known_secrets
from flue.authoring.agent import Agent
from flue.authoring.model_choice import ModelChoice
from flue.authoring.render import AgentSpec, Inputs, Limits, render
from flue.errors import FlueError
from flue.events import Event, Record
from flue.interfaces.model import Model
from flue.models.providers import priced
from flue.runtime.approval import Approval
from flue.runtime.history import History
from flue.runtime.job import DEFAULT_LIMITS, Setup
from flue.runtime.journal import Journal

if TYPE_CHECKING:
    from flue.runtime.equipment import Equipment

DRY_RUN = "flue/echo"
"""It needs no key, and so neither may the models that it will never ask."""


class Run:
    def __init__(self, setup: Setup, journal: Journal, limits: Limits | None) -> None:
        known_secrets()  # before a tool can take one out of the environment
        self.setup, self.journal = setup, journal
        self.limits = setup.limits.over(limits or Limits()).over(DEFAULT_LIMITS)
        self.approval = Approval(setup.policy)
        self.turns_begun = 0
        self.failure: FlueError | None = None
        self._adopted: set[asyncio.Task[Any]] = set()
        self._ended = False

    async def adopt(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Do work for a sync tool's thread. The thread may outlive the run; its work may not."""
        self._adopted.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._adopted.discard)
        if self._ended:
            task.cancel()
        return await task

    def refuse_if_ended(self) -> None:
        """A tool that was abandoned must not write after the outcome."""
        if self._ended:
            raise asyncio.CancelledError

    def end(self) -> None:
        self._ended = True
        for task in self._adopted:
            task.cancel()

    def check(self) -> None:
        """Raise what must end the run, even if a tool or subagent swallowed it on the way."""
        if failure := self.failure or self.journal.failure or self.approval.failure:
            raise failure

    def begin_turn(self) -> None:
        """Count a model call, if the limits leave room for one."""
        self.check()
        limits, tally = self.limits, self.journal.tally
        retried = tally.earlier[::-1][: self.setup.retries]
        cost = None if tally.cost is None else tally.cost + sum(usage.cost or 0 for usage in retried)
        if limits.max_turns and self.turns_begun + sum(usage.turns for usage in retried) >= limits.max_turns:
            problem = f"the limit of {limits.max_turns} turns was reached; raise --max-turns"
        elif limits.max_cost and cost is None:
            problem = "the provider reported no usage, so the cost limit cannot be kept; drop --max-cost"
        elif limits.max_cost and cost is not None and cost >= limits.max_cost:
            problem = f"the cost limit of ${limits.max_cost:g} was reached (${cost:.4f}); raise --max-cost"
        else:
            self.turns_begun += 1
            return
        self.failure = FlueError("limit_exceeded", f"{problem}, or continue the conversation with --id")
        raise self.failure

    def models(self, first: str | Model | None, fallbacks: Sequence[str | Model]) -> list[Model]:
        """The model to ask, then its fallbacks."""
        first = first or self.setup.project.config.default_model
        models = [self.setup.resolve(model) for model in (first, *(() if first == DRY_RUN else fallbacks))]
        return list(map(priced, models)) if self.limits.max_cost else models


class Strand:
    """One agent at work, with a history of its own: the run's main agent, a subagent or a tool's prompt."""

    equipment: "Equipment"

    def __init__(
        self,
        run: Run,
        agent: Agent,
        first: AgentSpec,
        models: list[Model],
        above: "Strand | None" = None,
        call_id: str | None = None,
    ) -> None:
        self.run, self.agent, self.models, self.above, self.call_id = run, agent, models, above, call_id
        self.inputs: Inputs = first.inputs
        self.choice = first.model or ModelChoice()
        self.depth: int = above.depth + 1 if above else 0
        self.history = History() if above else run.journal.history
        self.typed_result: Any = UNSET
        """What `finish` made in this run. Its JSON need not give it back, as with a pydantic alias."""
        self._keep(first)

    def render(self) -> AgentSpec:
        self._keep(render(self.agent, self.inputs))
        return self._latest

    @property
    def latest(self) -> AgentSpec:
        """The last render, or a new one if the state has changed since."""
        return self._latest if self._version == self.inputs.state.version else self.render()

    async def record(self, record: Record) -> None:
        self.run.refuse_if_ended()
        await self.run.journal.record(self._own(record))
        if self.above:
            self.history.apply(record)

    def emit(self, event: Event) -> None:
        self.run.journal.emit(self._own(event))

    def _keep(self, latest: AgentSpec) -> None:
        if not self.above:
            latest.result = self.run.setup.result or latest.result
        self._latest, self._version = latest, self.inputs.state.version

    def _own(self, event: Any) -> Any:
        return replace(event, parent=self.call_id) if self.call_id else event

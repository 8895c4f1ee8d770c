"""Running one line, in the same way for `flue batch` and `flue worker`."""

import copy
import resource
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from flue._util.gate import Gate
from flue.authoring.agent import Agent
from flue.authoring.render import Limits
from flue.batch.binding import Binding, Bindings
from flue.batch.pacing import PATIENCE, Pacing
from flue.display.audit import Audit, check_folder
from flue.envelope import Envelope, Problem
from flue.errors import FlueError
from flue.events import Answered, Event, Logged, Opened
from flue.runner.keys import OTHER_INSTRUCTIONS
from flue.runner.runner import Runner
from flue.runtime.middleware.limits import Budget
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.run import DRY_RUN, Middleware
from flue.store.opening import NO_STORE, open_store

_DESCRIPTORS_PER_LINE = 16

Note = Callable[[str], object]
"""Leaves a notice for the user."""


class Finish(Struct, frozen=True):
    envelope: Envelope
    ran: bool = False
    """Whether the line was admitted this time. A line whose key completed earlier was not, and cost nothing."""
    unaudited: Problem | None = None
    """Why the line's audit could not be written."""
    continued: bool = False
    """Whether the line ran in a conversation that existed before the batch."""
    outdated: bool = False
    """Whether the line completed earlier, under other instructions than the agent has now."""
    notice: str | None = None
    """Something to tell the user, once for all the lines that say the same."""


class LineRunner:
    """Holds what the lines of one process share. The cost limit of `options` is for all of them together."""

    def __init__(
        self, agent: Agent, options: RunOptions, make_runner: Callable[..., Runner], audit: Path | None, note: Note
    ) -> None:
        """`make_runner` takes the middleware that the lines share."""
        if audit:
            check_folder(audit)
        max_cost = options.limits.max_cost
        budget = Budget(Limits(max_cost=max_cost), whose="the batch's") if max_cost else None
        middleware: list[Middleware] = [budget] if budget else []
        self.agent = agent
        self.budget = budget
        # Left in the limits, the batch's cost limit would override the agent's own, which is for each line.
        self.options = replace(options, limits=replace(options.limits, max_cost=None), rate_limit_timeout=PATIENCE)
        self.runner = make_runner(*middleware, Pacing(note))
        self._first_cost = _FirstCost(budget, agent) if budget else None
        self._audit = audit
        self._note = note

    async def __aenter__(self) -> Self:
        self.store = await self.runner.store()
        self.store.outage_patience = PATIENCE
        self.store.on_outage = self._note
        self.bindings = Bindings(self.store, self.agent, self.runner.project)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.runner.aclose()

    def for_agent(self, agent: Agent) -> Self:
        """A runner for the lines of another agent, with the same store, budget and recording."""
        other = copy.copy(self)
        other.agent = agent
        other.bindings = Bindings(self.store, agent, self.runner.project)
        return other

    async def run(self, input: RunInput, options: RunOptions | None = None, binding: Binding | None = None) -> Finish:
        """`binding` is saved once the line has a real answer. Check it first, with `bindings.check`."""
        options = options or self.options
        is_unstored = self.store.location == NO_STORE
        if is_unstored and input.key:
            raise FlueError("usage_error", 'a "key" needs a store to remember it; drop --no-store')
        audit = Audit(self._audit, input.message) if self._audit else None
        ran = False
        outdated = False

        def listen(event: Event) -> None:
            nonlocal ran, outdated
            outdated |= isinstance(event, Logged) and event.text == OTHER_INSTRUCTIONS
            ran |= isinstance(event, Opened)
            if self._first_cost and isinstance(event, Answered):
                self._first_cost.look_again()
            if audit:
                audit(event)

        must_be_new = input.new and not await self._was_created_by_batch(input)
        keep_completed = binding is not None and binding.keep_completed
        input = replace(input, data_must_match=True, new=must_be_new, keep_completed=keep_completed)
        # No later line can continue a conversation without an id, so it need not stay in memory.
        opened = open_store(self.runner.project, NO_STORE) if is_unstored and not input.id else nullcontext(self.store)
        async with self._first_cost.passage() if self._first_cost else nullcontext(), opened as store:
            envelope = await self.runner.submit(self.agent, input, options, listen, store)

        continued = False
        with suppress(FlueError):  # trouble with the store does not undo the line's outcome
            if binding and self._has_real_answer(envelope, options):
                await self.bindings.save(binding, input, is_completed=envelope.outcome == "completed")
            continued = ran and not envelope.created and not await self._was_created_by_batch(input)
        unaudited = Problem.of(audit.failure) if audit and audit.failure else None
        return Finish(envelope, ran, unaudited, continued, outdated)

    async def _was_created_by_batch(self, input: RunInput) -> bool:
        """Whether the line's conversation was begun by this batch, or by an earlier run of it with the same key."""
        if not (input.id and input.batch_key):
            return False
        return await self.store.first_batch_key(self.agent.name, input.id) == input.batch_key

    def _has_real_answer(self, envelope: Envelope, options: RunOptions) -> bool:
        if envelope.model:
            return envelope.model != DRY_RUN
        # A workflow may complete without calling any model.
        return (
            envelope.outcome == "completed" and (options.model or self.runner.project.config.default_model) != DRY_RUN
        )


class _FirstCost(Gate):
    """Under a cost limit, lines wait here for the cost of the first call, before their own timeouts begin."""

    def __init__(self, budget: Budget, agent: Agent) -> None:
        super().__init__()
        self._budget = budget
        # An agent's line is sure to call a model. A workflow's may never do so, so only a call holds the others up.
        self._awaited: Gate = budget if agent.is_workflow else self

    def delay(self) -> float | None:
        return None if self._awaited.under_way and self._budget.highest_cost is None else 0


def make_room(concurrency: int) -> None:
    """Raise the limit on open files. Each line holds a lock and a connection, and the limit may be as low as 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 256 + concurrency * _DESCRIPTORS_PER_LINE
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))

"""Running one line, the same in `flue batch` and in `flue worker`."""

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
from flue.batch.pacing import PATIENCE, Pacing
from flue.display.audit import Audit, check_folder
from flue.envelope import Envelope, Problem
from flue.errors import FlueError
from flue.events import Answered, Event, Opened
from flue.runner.runner import Runner
from flue.runtime.middleware.limits import Budget
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.run import Middleware
from flue.store.opening import NO_STORE, open_store

_DESCRIPTORS_PER_LINE = 16


class Finish(Struct, frozen=True):
    envelope: Envelope
    ran: bool = False
    """Whether it was admitted this time. A key that completed earlier was not, and cost nothing."""
    unaudited: Problem | None = None


class LineRunner:
    """What the lines of one process share. The cost limit of `options` is for all of them together."""

    def __init__(
        self,
        agent: Agent,
        options: RunOptions,
        make_runner: Callable[..., Runner],
        audit: Path | None,
        note: Callable[[str], object],
    ) -> None:
        """`make_runner` takes the middleware that the lines share."""
        if audit:
            check_folder(audit)
        max_cost = options.limits.max_cost
        budget = Budget(Limits(max_cost=max_cost), whose="the batch's") if max_cost else None
        middleware: list[Middleware] = [budget] if budget else []
        self.agent = agent
        # Left in the limits, the batch's cost limit would override the agent's own, which is for each line.
        self.options = replace(options, limits=replace(options.limits, max_cost=None), rate_limit_timeout=PATIENCE)
        self.runner = make_runner(*middleware, Pacing(note))
        self._first_cost = _FirstCost(budget)
        self._audit = audit
        self._note = note

    async def __aenter__(self) -> Self:
        self.store = await self.runner.store()
        self.store.outage_patience = PATIENCE
        self.store.on_outage = self._note
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.runner.aclose()

    async def run(self, input: RunInput, options: RunOptions | None = None) -> Finish:
        unstored = self.store.location == NO_STORE
        if unstored and input.key:
            raise FlueError("usage_error", 'a "key" needs a store to remember it; drop --no-store')
        audit = Audit(self._audit, input.message) if self._audit else None
        ran = False

        def listen(event: Event) -> None:
            nonlocal ran
            ran |= isinstance(event, Opened)
            if isinstance(event, Answered):
                self._first_cost.look_again()
            if audit:
                audit(event)

        input = replace(input, data_must_match=True)
        # No later line can continue a conversation without an id, so it need not stay in memory.
        opened = open_store(self.runner.project, NO_STORE) if unstored and not input.id else nullcontext(self.store)
        async with self._first_cost.passage(), opened as store:
            envelope = await self.runner.submit(self.agent, input, options or self.options, listen, store)
        return Finish(envelope, ran, Problem.of(audit.failure) if audit and audit.failure else None)


class _FirstCost(Gate):
    """Under a cost limit, lines wait here for the cost of the first call, before their own timeouts begin."""

    def __init__(self, budget: Budget | None) -> None:
        super().__init__()
        self._budget = budget

    def delay(self) -> float | None:
        return None if self.under_way and self._budget and self._budget.highest_cost is None else 0


def make_room(concurrency: int) -> None:
    """Each line holds a lock and a connection open, and the usual soft limit is as low as 256 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 256 + concurrency * _DESCRIPTORS_PER_LINE
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))

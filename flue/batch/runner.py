"""Running one line, the same in `flue batch` and in `flue worker`."""

import resource
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flue.authoring.agent import Agent
from flue.authoring.render import current
from flue.batch.pacing import Budget, paced
from flue.display.audit import Audit, check_folder
from flue.envelope import Envelope, Problem
from flue.errors import FlueError
from flue.events import Event, Opened
from flue.runtime.execution import execute
from flue.runtime.job import Job, Setup
from flue.store.opening import NO_STORE, open_store
from flue.store.store import Store

_DESCRIPTORS_PER_LINE = 16


class Finish(Struct, frozen=True):
    envelope: Envelope
    ran: bool = False
    """Whether it was admitted this time. A key that completed earlier was not, and cost nothing."""
    unaudited: Problem | None = None


class Runner:
    """What the lines of one process share. The setup's cost limit is for all of them together."""

    def __init__(
        self, agent: Agent, setup: Setup, store: Store, audit: Path | None, note: Callable[[str], object]
    ) -> None:
        if audit:
            check_folder(audit)
        max_cost = setup.limits.max_cost
        self._budget = Budget(max_cost) if max_cost else None
        models = paced(setup.resolve, self._budget, note)
        self.agent = _without_harness(agent) if max_cost else agent
        # Left in the limits, the batch's would override the agent's own, which is for each line.
        self.setup = replace(setup, models=models, limits=replace(setup.limits, max_cost=None))
        self._store, self._audit = store, audit

    async def run(self, job: Job, setup: Setup | None = None) -> Finish:
        unstored, ran = self._store.location == NO_STORE, False
        if unstored and job.key:
            raise FlueError("usage_error", 'a "key" needs a store to remember it; drop --no-store')
        audit = Audit(self._audit, job.message) if self._audit else None

        def listen(event: Event) -> None:
            nonlocal ran
            ran |= isinstance(event, Opened)
            if audit:
                audit(event)

        # No later line can continue a conversation without an id, so it need not stay in memory.
        opened = open_store(self.setup.project, NO_STORE) if unstored and not job.id else nullcontext(self._store)
        async with self._budget.start.passage() if self._budget else nullcontext(), opened as store:
            envelope = await execute(self.agent, job, setup or self.setup, store, listen)
        return Finish(envelope, ran, Problem.of(audit.failure) if audit and audit.failure else None)


def make_room(concurrency: int) -> None:
    """Each line holds a lock and a connection open, and the usual soft limit is as low as 256 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 256 + concurrency * _DESCRIPTORS_PER_LINE
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


def _without_harness(agent: Agent) -> Agent:
    def checked() -> str | None:
        instructions = agent()
        if current("batch").harness:
            raise FlueError("model_not_found", "a harness pays for its own model calls, unseen; drop --max-cost")
        return instructions

    return Agent(checked, agent.name)

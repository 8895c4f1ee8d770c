"""What the model calls of a whole batch share: a provider's rate limit, and the budget."""

import asyncio
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

from flue._util.concurrency import wait_at_most
from flue.errors import FlueError
from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request
from flue.messages import Tokens
from flue.models.failures import ProviderError
from flue.models.providers import priced

PATIENCE = 600.0
"""How long a batch waits on a refused call, or on a model that lets nothing through."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0

Models = Callable[[str | Model], Model]


class _Gate(ABC):
    """Lets calls through in order of arrival."""

    def __init__(self) -> None:
        self._flying = 0
        self._queue, self._landed = asyncio.Lock(), asyncio.Event()

    @abstractmethod
    def _delay(self) -> float | None:
        """Seconds until the next call may start, or None if another must end first."""

    @asynccontextmanager
    async def passage(self) -> AsyncIterator[None]:
        async with self._queue:
            while (delay := self._delay()) != 0:
                self._landed.clear()
                await wait_at_most(delay, self._landed)
        self._flying += 1
        try:
            yield
        finally:
            self._flying -= 1
            self._landed.set()


class Throttle(_Gate):
    """A rate limit pauses every call to the model and halves how many run at once. Successes win that back."""

    def __init__(self, name: str, note: Callable[[str], object]) -> None:
        super().__init__()
        self._name, self._note = name, note
        self._window = math.inf
        self._resume_at = self._slowed_at = self._noted_at = -math.inf
        self._refusing_since: float | None = None

    def _delay(self) -> float | None:
        return None if self._flying + 1 > self._window else max(self._resume_at - time.monotonic(), 0)

    def succeeded(self) -> None:
        self._window += 1 / self._window
        self._refusing_since = None

    def absorb(self, retry_after: float | None, attempts: list[float]) -> float | None:
        """Slow down for a call that was refused at each of these times. Gives its own wait, or None to give up."""
        now = time.monotonic()
        self._refusing_since = self._refusing_since or now
        if now + (retry_after or 0) - min(self._refusing_since, attempts[0]) > PATIENCE:
            return None
        self._resume_at = max(self._resume_at, now + (retry_after or 0))
        # Calls that were under way together halve it once between them. A call that is refused again does not: it
        # may be too large ever to pass.
        if attempts[0] > self._slowed_at and len(attempts) == 1:
            self._window, self._slowed_at = max(min(self._window, self._flying) / 2, 1), now
            self._resume_at = max(self._resume_at, now + (retry_after or _FIRST_PAUSE))
            if now - self._noted_at > _LONGEST_PAUSE:
                self._noted_at = now
                plan = f"pausing for {self._resume_at - now:.1f} s, then {int(self._window)} at a time"
                self._note(f"{self._name} is rate limited: {plan}")
        backoff = min(_FIRST_PAUSE * 2 ** min(len(attempts) - 1, 10), _LONGEST_PAUSE)
        return retry_after or backoff * random.uniform(0.5, 1)


class _Start(_Gate):
    """Lets one through at a time, until it is opened."""

    _is_open = False

    def _delay(self) -> float | None:
        return None if self._flying and not self._is_open else 0

    def open(self) -> None:
        self._is_open = True
        self._landed.set()


class Budget(_Gate):
    """Each call under way is taken to cost as much as the dearest so far, so concurrency does not overspend."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self._limit, self._spent = limit, 0.0
        self._dearest: float | None = None
        self._unmeasured = False
        self.start = _Start()
        """Where lines wait for the cost of the first call, before their timeouts begin."""

    def _delay(self) -> float | None:
        self.check()
        if self._dearest is None:  # the first call runs alone, to learn what one costs
            return None if self._flying else 0
        return 0 if self._spent + self._flying * self._dearest < self._limit else None

    def check(self) -> None:
        if self._unmeasured:
            message = "the provider reported no usage, so the batch's cost limit cannot be kept; drop --max-cost"
            raise FlueError("limit_exceeded", message)
        if self._spent >= self._limit:
            message = f"the batch's cost limit of ${self._limit:g} was reached (${self._spent:.4f}); raise --max-cost"
            raise FlueError("limit_exceeded", message)

    def charge(self, tokens: Tokens, *, answered: bool) -> None:
        if tokens.cost is None:
            self._unmeasured |= answered
        else:
            self._spent = round(self._spent + tokens.cost, 10)
            self._dearest = max(self._dearest or 0, tokens.cost)
            self.start.open()


class _Paced(Model):
    def __init__(self, model: Model, throttle: Throttle, budget: Budget | None) -> None:
        self.name, self.context_window, self.priced = model.name, model.context_window, model.priced
        self._model, self._throttle, self._budget = model, throttle, budget

    async def answer(self, request: Request, draft: Draft) -> None:
        attempts: list[float] = []
        while True:
            async with self._budget.passage() if self._budget else nullcontext(), self._throttle.passage():
                attempts.append(time.monotonic())
                answered = False
                try:
                    await self._model.answer(request, draft)
                    answered = True
                    return self._throttle.succeeded()
                except ProviderError as error:
                    wait = self._throttle.absorb(error.retry_after, attempts) if error.kind == "rate_limit" else None
                    if wait is None or draft.blocks or draft.tokens != Tokens():  # only the run can void a draft
                        raise
                finally:
                    if self._budget:
                        self._budget.charge(draft.tokens, answered=answered)
            await asyncio.sleep(wait)


def paced(models: Models, budget: Budget | None, note: Callable[[str], object]) -> Models:
    """`models`, with one throttle for each name and one budget for all."""
    throttles: dict[str, Throttle] = {}

    def resolve(wanted: str | Model) -> Model:
        model = priced(models(wanted)) if budget else models(wanted)
        if budget:
            budget.check()  # before admission, so a line that cannot start stores nothing
        if model.name not in throttles:
            throttles[model.name] = Throttle(model.name, note)
        return _Paced(model, throttles[model.name], budget)

    return resolve

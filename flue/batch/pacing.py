"""A provider's rate limit, which the model calls of a whole batch share."""

import math
import time
from collections.abc import Callable

from flue._util.gate import Gate
from flue.interfaces.model import Response
from flue.models.failures import ProviderError
from flue.runtime.run import Middleware, ModelCall, ProceedWithModel

PATIENCE = 600.0
"""For how many seconds a batch waits for a model, a store or a Temporal server that lets nothing through."""

# Providers refuse a few calls at random when they are busy. Slowing down would not make that rarer, so refusals count
# as a rate limit only once they are this share of the recent calls.
_LEAST_SHARE = 0.15
_REFUSALS_BY_CHANCE = 2.5  # on top of that share, which the first few calls of a batch may reach by bad luck
_RECENT_CALLS = 100
_LONG_WAIT_SECONDS = 5.0  # a provider that asks for such a wait is believed at once

_QUICK_RETRIES = 2
_QUICK_RETRY_SECONDS = 0.05
_PAUSE_SECONDS = 0.25
_NOTICE_SECONDS = 30.0


class Pacing(Middleware):
    """Slows down the calls to a model that is rate limited. `Retry` repeats the refused ones."""

    def __init__(self, note: Callable[[str], object]) -> None:
        self._note = note
        self._throttles: dict[str, Throttle] = {}

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        name = call.model.name
        if name not in self._throttles:
            self._throttles[name] = Throttle(name, self._note)
        throttle = self._throttles[name]
        async with throttle.passage():
            started = throttle.count_call()
            try:
                response = await proceed(call)
            except ProviderError as error:
                if error.kind == "rate_limit":
                    throttle.count_refusal(error, started, call.attempt)
                raise
            throttle.count_success()
        return response


class Throttle(Gate):
    """A rate limit pauses every call to the model and halves how many run at once. Successes win that back."""

    def __init__(self, name: str, note: Callable[[str], object]) -> None:
        super().__init__()
        self._name = name
        self._note = note
        self._window = math.inf
        """How many calls may run at once."""
        self._recent_calls = 0.0
        self._recent_refusals = 0.0
        self._resume_at = -math.inf
        self._slowed_at = -math.inf
        self._noted_at = -math.inf
        self._refusing_since: float | None = None

    def delay(self) -> float | None:
        return None if self.under_way + 1 > self._window else max(self._resume_at - time.monotonic(), 0)

    def count_call(self) -> float:
        """Gives the time at which the call starts."""
        self._recent_calls += 1
        if self._recent_calls > max(_RECENT_CALLS, 2 * self.under_way):  # older calls count for less and less
            self._recent_calls /= 2
            self._recent_refusals /= 2
        return time.monotonic()

    def count_success(self) -> None:
        self._window += 1 / self._window
        self._refusing_since = None

    def count_refusal(self, error: ProviderError, started: float, attempt: int) -> None:
        """Slow down if this is a rate limit. `Retry` reads from `error` whether and when to repeat the call."""
        now = time.monotonic()
        asked_wait = error.retry_after or 0
        self._refusing_since = self._refusing_since or now
        if now + asked_wait - self._refusing_since > PATIENCE:
            error.kind = "fatal"  # or every remaining line would wait that long
            return

        # A call that is refused again says little about the others: it may be too large ever to pass.
        is_first_attempt = attempt == 1
        if is_first_attempt:
            self._recent_refusals += 1
        if not self._is_rate_limit(asked_wait):
            if error.retry_after is None and attempt <= _QUICK_RETRIES:
                error.retry_after = _QUICK_RETRY_SECONDS * attempt
            return

        self._resume_at = max(self._resume_at, now + asked_wait)
        if is_first_attempt and started > self._slowed_at:  # calls that ran together halve the window only once
            self._slow_down(now, asked_wait or _PAUSE_SECONDS)

    def _is_rate_limit(self, asked_wait: float) -> bool:
        by_chance = 0 if asked_wait else _REFUSALS_BY_CHANCE
        is_frequent = self._recent_refusals >= _LEAST_SHARE * self._recent_calls + by_chance
        return is_frequent or asked_wait >= _LONG_WAIT_SECONDS

    def _slow_down(self, now: float, pause: float) -> None:
        self._window = max(min(self._window, self.under_way) / 2, 1)
        self._slowed_at = now
        self._resume_at = max(self._resume_at, now + pause)
        if now - self._noted_at > _NOTICE_SECONDS:
            self._noted_at = now
            plan = f"pausing for {self._resume_at - now:.1f} s, then {int(self._window)} at a time"
            self._note(f"{self._name} is rate limited: {plan}")

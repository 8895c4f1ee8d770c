"""A provider's rate limit, which the model calls of a whole batch share."""

import math
import time
from collections.abc import Callable

from flue._util.gate import Gate
from flue.interfaces.model import Response
from flue.models.failures import ProviderError
from flue.runtime.run import Middleware, ModelCall, ProceedWithModel

PATIENCE = 600.0
"""How long a batch waits on a refused call, or on a model that lets nothing through."""

_FIRST_PAUSE = 0.25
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
            started = time.monotonic()
            try:
                response = await proceed(call)
            except ProviderError as error:
                if error.kind == "rate_limit":
                    throttle.slow_down(error, started, is_retry=call.attempt > 1)
                raise
            throttle.succeeded()
        return response


class Throttle(Gate):
    """A rate limit pauses every call to the model and halves how many run at once. Successes win that back."""

    def __init__(self, name: str, note: Callable[[str], object]) -> None:
        super().__init__()
        self._name = name
        self._note = note
        self._window = math.inf
        self._resume_at = -math.inf
        self._slowed_at = -math.inf
        self._noted_at = -math.inf
        self._refusing_since: float | None = None

    def delay(self) -> float | None:
        return None if self.under_way + 1 > self._window else max(self._resume_at - time.monotonic(), 0)

    def succeeded(self) -> None:
        self._window += 1 / self._window
        self._refusing_since = None

    def slow_down(self, error: ProviderError, started: float, *, is_retry: bool) -> None:
        now = time.monotonic()
        asked = error.retry_after or 0
        self._refusing_since = self._refusing_since or now
        if now + asked - self._refusing_since > PATIENCE:
            error.kind = "fatal"  # or every remaining line would wait that long
            return
        self._resume_at = max(self._resume_at, now + asked)
        # Calls that were under way together halve the window once between them. A call that is refused again does
        # not, because it may be too large ever to pass.
        if started > self._slowed_at and not is_retry:
            self._window = max(min(self._window, self.under_way) / 2, 1)
            self._slowed_at = now
            self._resume_at = max(self._resume_at, now + (asked or _FIRST_PAUSE))
            if now - self._noted_at > _NOTICE_SECONDS:
                self._noted_at = now
                plan = f"pausing for {self._resume_at - now:.1f} s, then {int(self._window)} at a time"
                self._note(f"{self._name} is rate limited: {plan}")

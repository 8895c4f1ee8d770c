"""The one retry policy."""

from flue.models.failures import ProviderError

RETRIES = 3
LONGEST_WAIT = 60.0


def delay_before_retry(error: ProviderError, retries_made: int) -> float | None:
    """Seconds to wait before asking the same model again, or None if that is of no use."""
    if error.kind not in ("transient", "rate_limit") or retries_made >= RETRIES:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= LONGEST_WAIT else None
    import random

    return 0.5 * 2.0**retries_made * random.uniform(0.75, 1.0)

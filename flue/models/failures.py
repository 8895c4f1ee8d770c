"""What a provider's error means: whether to wait, shorten, repair or give up."""

from collections.abc import Mapping
from typing import Any, Literal

from flue.errors import FlueError
from flue.text import one_line

Kind = Literal["transient", "rate_limit", "overflow", "reasoning", "images", "fatal"]


class ProviderError(FlueError):
    def __init__(self, message: str, kind: Kind = "fatal", retry_after: float | None = None, status: int = 0) -> None:
        details = {"status": status} if status else None
        super().__init__("context_overflow" if kind == "overflow" else "provider_error", message, details)
        self.kind, self.retry_after = kind, retry_after


def classify(status: int, headers: Mapping[str, str], body: Any) -> ProviderError:
    """`status` is 0 for an error that came in the middle of a stream."""
    error = body.get("error", body) if isinstance(body, dict) else body
    words = one_line(
        str(error.get("message") or error.get("detail") or error if isinstance(error, dict) else error), 600
    )
    kind: Kind = "rate_limit" if status == 429 else "transient" if status in (0, 408, 409) or status >= 500 else "fatal"
    wait = headers.get("retry-after", "")
    return ProviderError(
        f"HTTP {status}: {words}" if status else words, kind, float(wait) if wait.isdigit() else None, status
    )

"""What the readers of all protocols share."""

from collections.abc import Generator, Iterable
from typing import Any

from msgspec import Struct

from flue._util.text import one_line, to_json
from flue.messages import Tokens
from flue.models.failures import ProviderError

Json = dict[str, Any]

_MOST_TOKENS = 2**32
_SUMMARY_WIDTH = 200


class StreamEnd(Struct, frozen=True):
    """What a reader knows at the end of a response, besides what it wrote into the draft."""

    resume: Json | None = None
    """Set if the provider paused the turn. It holds the fields to add to the request that continues the turn."""
    from_ollama: bool | None = None
    """None if the protocol does not tell."""


Reader = Generator[None, bytes, StreamEnd]
"""Is sent the data of each event, and empty bytes when the stream ends. Returns once the response is complete."""


def feed(reader: Reader, events: Iterable[bytes]) -> StreamEnd | None:
    """None while the reader waits for more events."""
    try:
        for data in events:
            reader.send(data)
    except StopIteration as stop:
        end: StreamEnd = stop.value
        return end
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError) as error:
        raise ProviderError(f"the stream held a malformed event: {error}", "transient") from None
    return None


def counted(*counts: float | None, cost: float | None = None) -> Tokens:
    """Usage in the order of the fields of `Tokens`. Impossible numbers give no usage: they would corrupt the cost."""
    numbers = [count or 0 for count in counts]
    if not all(0 <= number < _MOST_TOKENS for number in (*numbers, cost or 0)):
        return Tokens()
    input, output, cached, written = map(int, numbers)
    return Tokens(input, output, cached, written, cost)


def summary(name: object, detail: object = None) -> str:
    """The line that people see for a call or a result of a provider's own tool."""
    if detail is None:
        return one_line(str(name), _SUMMARY_WIDTH)
    return one_line(f"{name}: {detail if isinstance(detail, str) else to_json(detail).decode()}", _SUMMARY_WIDTH)


def present(fields: Json) -> Json:
    """Without the fields that are None."""
    return {name: value for name, value in fields.items() if value is not None}

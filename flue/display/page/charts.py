"""The figures behind the page's timeline and its table of turns."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from msgspec import Struct

from flue._util.text import digest
from flue.display.trace import Call, Step, walk
from flue.display.transcript import Exchange
from flue.events import Answered, Summarized
from flue.messages import Tokens

_SLACK = 0.002  # seconds by which two clocks may disagree without two bars taking two rows


class Turn(Struct, frozen=True):
    step: Step
    model: str
    tokens: Tokens
    seconds: float
    depth: int


class Bar(Struct, frozen=True):
    step: Step
    label: str
    state: str
    start: float
    seconds: float


class Lane(Struct, frozen=True):
    name: str
    rows: list[list[Bar]]


class Timeline(Struct, frozen=True):
    """The submissions end to end, without the idle time between them."""

    seconds: float
    starts: list[float]
    lanes: list[Lane]


def anchor(step: Step) -> str:
    return f"s{digest([step.call.id, step.start] if isinstance(step, Call) else [step.at, step.parent])[:12]}"


def turns(exchanges: Sequence[Exchange]) -> list[Turn]:
    return [
        Turn(step, _model(step), step.tokens, step.seconds, depth)
        for exchange in exchanges
        for step, depth in walk(exchange.steps)
        if isinstance(step, Answered | Summarized)
    ]


def timeline(exchanges: Sequence[Exchange]) -> Timeline:
    bars: dict[tuple[int, str], list[Bar]] = defaultdict(list)
    starts = []
    elapsed = 0.0
    numbers = count(1)
    for exchange in exchanges:
        starts.append(elapsed)
        origin = exchange.submitted.at - elapsed
        last = exchange.submitted.at + exchange.usage.seconds
        for step, depth in walk(exchange.steps):
            if isinstance(step, Call):
                end = last if step.state in ("running", "interrupted") and step.start < last else step.end
                bar = Bar(step, step.call.name, step.state, step.start - origin, end - step.start)
                bars[depth, "agents" if step.is_nested_run else "tools"].append(bar)
            elif isinstance(step, Answered | Summarized):
                start = step.at - step.seconds - origin
                bars[depth, "model"].append(Bar(step, f"turn {next(numbers)}", "model", start, step.seconds))
        elapsed += exchange.usage.seconds
    lanes = [Lane("↳ " * depth + kind, _rows(bars[depth, kind])) for depth, kind in sorted(bars)]
    return Timeline(max(elapsed, 0.001), starts, lanes)


def _rows(bars: list[Bar]) -> list[list[Bar]]:
    """Bars that overlap go to different rows."""
    rows: list[list[Bar]] = []
    for bar in sorted(bars, key=lambda bar: bar.start):
        free = (row for row in rows if row[-1].start + row[-1].seconds <= bar.start + _SLACK)
        if row := next(free, None):
            row.append(bar)
        else:
            rows.append([bar])
    return rows


def _model(step: Answered | Summarized) -> str:
    return step.message.model if isinstance(step, Answered) else f"{step.model} (summary)"

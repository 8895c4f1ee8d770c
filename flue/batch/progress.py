"""How far a batch has come, in plain lines for a log."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from flue._util.text import one_line, printable
from flue.batch.line_runner import Finish
from flue.display.activity import format_cost, format_seconds
from flue.envelope import Problem
from flue.errors import FlueError

_SHOWN_PER_ERROR_TYPE = 10
_PACE_SAMPLES = 200


class Progress:
    interval = 10.0

    def __init__(self, write: Callable[[str], object], total: Callable[[], int | None], *, quiet: bool) -> None:
        self._write, self._total, self._quiet = write, total, quiet
        self._started = time.monotonic()
        self._outcomes: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()
        self._pace = deque([self._started], _PACE_SAMPLES)
        self._cost: float | None = 0.0
        self.stopped = False
        self.done = self._earlier = self._input_tokens = self._output_tokens = 0

    @property
    def succeeded(self) -> bool:
        return self._outcomes["completed"] == self.done and not (self._errors or self.stopped)

    @property
    def total(self) -> int | None:
        total = self._total()
        return total and max(total, self.done)

    def count(self, number: int, finish: Finish) -> None:
        envelope = finish.envelope
        self.done += 1
        self._outcomes[envelope.outcome] += 1
        self._earlier += envelope.outcome == "completed" and not finish.ran
        if finish.ran and (usage := envelope.usage):
            self._pace.append(time.monotonic())
            self._input_tokens += usage.input_tokens
            self._output_tokens += usage.output_tokens
            self._cost = None if self._cost is None or usage.cost is None else self._cost + usage.cost
        if envelope.error and envelope.outcome != "aborted":
            self._complain(number, envelope.error)
        if finish.unaudited:
            self._complain(number, finish.unaudited)

    def note(self, text: str) -> None:
        if not self._quiet:
            self._line("·", "dim", text)

    def aside(self) -> AbstractContextManager[object]:
        """Entered while stdout is written."""
        return nullcontext()

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Report at intervals, and once more at the end."""
        ended = threading.Event()

        def tick() -> None:
            while not (self._quiet or ended.wait(self.interval)):
                self._tick()

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        except FlueError:
            self._quiet = True  # the batch never started, so there is nothing to sum up
            raise
        finally:
            ended.set()
            ticker.join()
            self._close()

    def facts(self) -> list[str]:
        facts = [*self._troubles(), format_cost(self._cost)]
        if (total := self.total) and len(self._pace) > 1:
            # Only lines that ran set the pace: those of a completed key take no time.
            seconds = (total - self.done) * (time.monotonic() - self._pace[0]) / (len(self._pace) - 1)
            facts.append(f"{_span(seconds)} left")
        return facts

    def position(self) -> str:
        return f"{self.done:,}/{total:,}" if (total := self.total) else f"{self.done:,} done"

    def _tick(self) -> None:
        self._line("…", "dim", " · ".join([self.position(), *self.facts()]))

    def _close(self) -> None:
        if self._quiet:
            return
        earlier = f" ({self._earlier:,} earlier)" if self._earlier else ""
        facts = (
            f"{self._outcomes['completed']:,} of {self.done:,} completed{earlier}",
            *self._troubles(),
            *(["stopped early"] if self.stopped else []),
            f"{self._input_tokens:,} in, {self._output_tokens:,} out tokens",
            format_cost(self._cost),
            format_seconds(time.monotonic() - self._started),
        )
        mark, style = ("✓", "green") if self.succeeded else ("■", "red")
        self._line(mark, style, " · ".join(facts))

    def _troubles(self) -> list[str]:
        words = {"failed": "failed", "error": "not run", "aborted": "aborted"}
        return [f"{count:,} {word}" for outcome, word in words.items() if (count := self._outcomes[outcome])]

    def _complain(self, number: int, problem: Problem) -> None:
        self._errors[problem.type] += 1
        if self._errors[problem.type] <= _SHOWN_PER_ERROR_TYPE:
            self._line("✗", "red", f"line {number} · {problem.type}: {problem.message}")
        elif self._errors[problem.type] == _SHOWN_PER_ERROR_TYPE + 1:
            self._line("✗", "red", f"more lines end in {problem.type}; see their envelopes")

    def _line(self, mark: str, style: str, text: str) -> None:
        self._draw(mark, style, one_line(printable(text), 600))

    def _draw(self, mark: str, style: str, text: str) -> None:
        self._write(f"{mark} {text}\n")


def _span(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"

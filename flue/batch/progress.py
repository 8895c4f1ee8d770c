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
        self._write = write
        self._total = total
        self._quiet = quiet
        self._started = time.monotonic()
        self._outcomes: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()
        self._finish_times = deque([self._started], _PACE_SAMPLES)
        self._cost: float | None = 0.0
        self.label: Callable[[int], str] = "line {}".format
        """Names a line in an error."""
        self.stopped = False
        self.done = 0
        self._completed_earlier = 0
        self._continued = 0
        self.outdated = 0
        """How many lines completed earlier, under other instructions."""
        self._notices: set[str] = set()
        self._input_tokens = 0
        self._output_tokens = 0
        self._tool_errors = 0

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
        self._outcomes["waiting" if envelope.pending else envelope.outcome] += 1
        self._continued += finish.continued
        self.outdated += finish.outdated
        if finish.notice and finish.notice not in self._notices:
            self._notices.add(finish.notice)
            self.note(finish.notice)
        self._completed_earlier += envelope.outcome == "completed" and not finish.ran
        if finish.ran and (usage := envelope.usage):
            self._finish_times.append(time.monotonic())
            self._input_tokens += usage.input_tokens
            self._output_tokens += usage.output_tokens
            self._tool_errors += usage.tool_errors
            self._cost = None if self._cost is None or usage.cost is None else self._cost + usage.cost
        if envelope.error and envelope.outcome != "aborted":
            self._show_problem(number, envelope.error)
        if finish.unaudited:
            self._show_problem(number, finish.unaudited)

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

    def status(self) -> str:
        total = self.total
        position = f"{self.done:,}/{total:,}" if total else f"{self.done:,} done"
        facts = [position, *self._troubles(), format_cost(self._cost)]
        # Only lines that ran set the pace: those of a completed key take no time.
        if total and len(self._finish_times) > 1:
            seconds_per_line = (time.monotonic() - self._finish_times[0]) / (len(self._finish_times) - 1)
            facts.append(f"{_span((total - self.done) * seconds_per_line)} left")
        return " · ".join(facts)

    def _tick(self) -> None:
        self._line("…", "dim", self.status())

    def _close(self) -> None:
        if self.outdated:
            message = f"{self.outdated:,} of the earlier answers came from other instructions than the agent has now"
            self._line("!", "yellow", f"{message}; a new --key runs every line again")
        if self._quiet:
            return
        if not (self.done or self.stopped):
            self._line("!", "yellow", "the input has no rows, so nothing ran")
            return
        earlier = f" ({self._completed_earlier:,} earlier)" if self._completed_earlier else ""
        facts = (
            f"{self._outcomes['completed']:,} of {self.done:,} completed{earlier}",
            *self._troubles(),
            *([f"{self._continued:,} continued an earlier conversation"] if self._continued else []),
            *([f"{self._tool_errors:,} tool error{'s' * (self._tool_errors > 1)}"] if self._tool_errors else []),
            *(["stopped early"] if self.stopped else []),
            f"{self._input_tokens:,} in, {self._output_tokens:,} out tokens",
            format_cost(self._cost),
            format_seconds(time.monotonic() - self._started),
        )
        mark, style = ("✓", "green") if self.succeeded else ("■", "red")
        self._line(mark, style, " · ".join(facts))

    def _troubles(self) -> list[str]:
        words = {"failed": "failed", "waiting": "waiting for approval", "error": "not run", "aborted": "aborted"}
        return [f"{count:,} {word}" for outcome, word in words.items() if (count := self._outcomes[outcome])]

    def _show_problem(self, number: int, problem: Problem) -> None:
        self._errors[problem.type] += 1
        if self._errors[problem.type] <= _SHOWN_PER_ERROR_TYPE:
            self._line("✗", "red", f"{self.label(number)} · {problem.type}: {problem.message}")
        elif self._errors[problem.type] == _SHOWN_PER_ERROR_TYPE + 1:
            self._line("✗", "red", f"more lines end in {problem.type}; the JSON output has them all")

    def _line(self, mark: str, style: str, text: str) -> None:
        self._draw(mark, style, one_line(printable(text), 600))

    def _draw(self, mark: str, style: str, text: str) -> None:
        self._write(f"{mark} {text}\n")


def _span(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"

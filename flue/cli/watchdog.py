"""Timeouts for code that does not let the event loop run. There is one alarm signal, so all of them share it."""

import faulthandler
import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from flue.cli.supervisor import supervisor

BLOCKED_SECONDS = 0.4
"""How long after a timeout or a signal the code that blocks the event loop is interrupted."""
_FROZEN_SECONDS = 4.0  # if no Python code of ours has run for this long after a timeout, the process ends
_LAST_WORDS_SECONDS = 1.0  # for the supervisor to print the envelopes before that
_REFRESH_SECONDS = 0.25
_LONGEST_ALARM = 1e8  # the longest that every system accepts


class Timeout(KeyboardInterrupt):
    """Passes through the user's `except Exception`, as Ctrl-C does."""


def set_alarm(seconds: float, action: Callable[[], None]) -> None:
    signal.signal(signal.SIGALRM, lambda *_: action())
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_ALARM))


def clear_alarm() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `Timeout` in sync code that is still running after `seconds`."""

    def interrupt() -> None:
        raise Timeout(f"it took over {seconds:g} s; raise --timeout")

    set_alarm(seconds, interrupt)
    try:
        yield
    finally:
        clear_alarm()


def interrupt_task() -> None:
    """For a signal handler: raise a cancel inside the task that blocks the event loop, if one does."""
    import asyncio

    from flue.cli.console import console

    if _is_in_task() and not console.writing:
        raise asyncio.CancelledError


def exit_if_frozen(seconds: float) -> None:
    """After `seconds`, print every thread's traceback and exit with 1. That works while a call keeps the GIL."""
    faulthandler.dump_traceback_later(min(seconds, _LONGEST_ALARM), file=2, exit=True)


class _Limit:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.was_noticed = False
        """Whether the run has been told that its time is up, by the event loop or by an interrupt."""

    def notice(self) -> None:
        self.was_noticed = True


class Watchdog:
    """Watches the earliest deadline of the runs under way."""

    def __init__(self) -> None:
        self._limits: set[_Limit] = set()
        self._current = ContextVar[_Limit | None]("flue_limit", default=None)
        self._armed_for = math.inf
        self._refresh_is_due = False
        self._is_stopped = False

    @contextmanager
    def __call__(self, seconds: float) -> Iterator[None]:
        """If the run blocks the event loop after `seconds`, as by `time.sleep` in an async tool, interrupt it."""
        import asyncio

        loop = asyncio.get_running_loop()
        limit = _Limit(seconds)
        self._limits.add(limit)
        token = self._current.set(limit)
        noticing = loop.call_later(seconds, limit.notice)
        if limit.deadline < self._armed_for:
            self._arm(limit.deadline)
        try:
            yield
        finally:
            noticing.cancel()
            self._current.reset(token)
            self._limits.remove(limit)
            if not self._refresh_is_due:  # arming starts a thread, which would be too slow for every line of a batch
                self._refresh_is_due = True
                loop.call_later(_REFRESH_SECONDS, self._refresh)

    def stop(self) -> None:
        """Give up the alarm for good, because the process is on its way out."""
        self._is_stopped = True
        clear_alarm()

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._limits:  # the alarm is not ours then
            yield
            return
        self.disarm()
        try:
            yield
        finally:
            self._refresh()

    def disarm(self) -> None:
        """Watch nothing until the next run begins."""
        self._armed_for = math.inf
        self._refresh_is_due = False
        if not self._is_stopped:
            clear_alarm()
        faulthandler.cancel_dump_traceback_later()
        supervisor.take_over_at(math.inf)

    def _refresh(self) -> None:
        self._refresh_is_due = False
        earliest = min((limit.deadline for limit in self._limits), default=None)
        if earliest is None:
            self.disarm()
        elif earliest != self._armed_for:
            self._arm(max(earliest, time.monotonic()))

    def _arm(self, deadline: float) -> None:
        self._armed_for = deadline
        seconds = max(deadline - time.monotonic(), 0)
        if not self._is_stopped:
            set_alarm(seconds + BLOCKED_SECONDS, self._on_alarm)
        supervisor.take_over_at(deadline + _FROZEN_SECONDS)
        exit_if_frozen(seconds + _FROZEN_SECONDS + _LAST_WORDS_SECONDS)

    def _on_alarm(self) -> None:
        """A signal handler runs in the context of the code that it interrupts, so it can tell whose code that is."""
        limit = self._current.get()
        if not (limit and limit in self._limits and limit.deadline <= time.monotonic() and _is_in_task()):
            self._armed_for = math.inf
            self._refresh()  # Python is not frozen, so the end is put off
            return
        set_alarm(BLOCKED_SECONDS, self._on_alarm)
        if not limit.was_noticed:
            limit.notice()
            interrupt_task()


def _is_in_task() -> bool:
    import asyncio

    try:
        return asyncio.current_task() is not None
    except RuntimeError:  # no event loop is running
        return False


watchdog = Watchdog()

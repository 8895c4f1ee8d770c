"""Signals and the exit: a stop takes under two seconds, whatever the user's code is doing."""

import atexit
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from flue.cli import STOP_SIGNALS

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_BLOCKED_SECONDS = 0.4  # then code that blocks the event loop is interrupted
_STOP_SECONDS = 1.6  # then the process ends, however far it got
_EXIT_SECONDS = 2.0  # for the user's threads and exit handlers
_FROZEN_SECONDS = 5.0  # past a timeout, for a process in which no Python code can run
_LONGEST_ALARM = 1e8  # that every system accepts

_task: "asyncio.Task[Any] | None" = None
_interrupting = True
_signalled = _cut_short = False
_on_stuck: Callable[[], int]


class Timeout(KeyboardInterrupt):
    """Passes through the user's `except Exception`, as Ctrl-C does."""


def watch_signals(on_stuck: Callable[[], int]) -> None:
    """`on_stuck` reports the abort, from another thread, if the main one does not get to it."""
    global _on_stuck
    _on_stuck = on_stuck
    _install_handlers()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def stop_interrupting() -> None:
    global _interrupting
    _interrupting = False


def before_user_code() -> None:
    """Collect garbage again, without ever walking what start-up made."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on an event loop, where a signal cancels it."""
    global _task
    import asyncio

    before_user_code()
    _install_handlers()  # the user's module may have replaced them
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    _task = task = loop.create_task(work)
    if _signalled:  # the user's module swallowed the interrupt
        task.cancel()
    try:
        while not task.done():
            try:
                loop.run_until_complete(task)
            except (SystemExit, KeyboardInterrupt):  # from a task that a tool started, whose awaiter gets it too
                continue
        return task.result()
    finally:
        _task = None
        stop_interrupting()
        _clear_alarm()


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `Timeout` in sync code that is still running after `seconds`."""

    def interrupt() -> None:
        raise Timeout(f"it took over {seconds:g} s; raise --timeout")

    _set_alarm(seconds, interrupt)
    try:
        yield
    finally:
        _clear_alarm()


@contextmanager
def watchdog(seconds: float) -> Iterator[None]:
    """If the event loop is blocked after `seconds`, as by `time.sleep` in an async tool, interrupt that."""
    import asyncio

    _set_alarm(seconds + _BLOCKED_SECONDS, _unblock)
    # A call into C that keeps the interpreter's lock stops every handler and thread of ours, but not this one.
    faulthandler.dump_traceback_later(min(seconds, _LONGEST_ALARM) + _FROZEN_SECONDS, file=2, exit=True)
    not_blocked = asyncio.get_running_loop().call_later(seconds, _clear_alarm)
    try:
        yield
    finally:
        not_blocked.cancel()
        faulthandler.cancel_dump_traceback_later()
        _clear_alarm()


def kill_children() -> None:
    """For a run that was cut short. Its tools may still be at work, so the exit will not wait for them."""
    global _cut_short
    from flue._util.processes import kill_all

    _cut_short = True
    kill_all()


def leave(status: int) -> NoReturn:
    """Exit as Python does, so that the user's files are flushed, but without waiting long for stray threads."""
    stop_interrupting()
    if status == 130:
        kill_children()

    threads_ended = threading.Event()
    atexit.register(threads_ended.set)  # the first handler to run, once Python has waited for threads and pools

    def end() -> None:
        if _cut_short:
            kill_children()
        os._exit(status)

    def insist() -> None:
        hurry = _signalled or _cut_short
        if threads_ended.wait(0.3 if hurry else _EXIT_SECONDS / 2):
            time.sleep(_EXIT_SECONDS * 5)
        else:
            _after(0.2 if hurry else _EXIT_SECONDS, end)
            atexit._run_exitfuncs()
        end()

    _after(0, insist)
    sys.exit(status)


def _install_handlers() -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, _stop)


def _restore_in_child() -> None:
    # A tool's forked worker is not the run, and must not print an envelope.
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is _stop:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


os.register_at_fork(after_in_child=_restore_in_child)


def _stop(*_: object) -> None:
    global _signalled
    if _signalled:
        return
    _signalled = True
    _after(_STOP_SECONDS, _give_up)
    if _task:
        _set_alarm(_BLOCKED_SECONDS, _unblock)
        _task.get_loop().call_soon_threadsafe(_clear_alarm)
        _task.get_loop().call_soon_threadsafe(_task.cancel)
    elif _interrupting:
        raise KeyboardInterrupt


def _set_alarm(seconds: float, action: Callable[[], None]) -> None:
    signal.signal(signal.SIGALRM, lambda *_: action())
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_ALARM))


def _clear_alarm() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)


def _unblock() -> None:
    import asyncio

    from flue.cli.console import console

    if _task and not console.writing and asyncio.current_task(_task.get_loop()):
        raise asyncio.CancelledError


def _give_up() -> None:
    kill_children()
    _after(0.2, lambda: os._exit(130))  # reporting may block on a full pipe
    os._exit(_on_stuck())


def _after(seconds: float, action: Callable[[], object]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()

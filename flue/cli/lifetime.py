"""Signals and the exit: a stop takes under two seconds, whatever the user's code is doing."""

import atexit
import fcntl
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from flue.cli import STOP_SIGNALS
from flue.cli.supervisor import supervisor
from flue.cli.watchdog import BLOCKED_SECONDS, clear_alarm, exit_if_frozen, interrupt_task, set_alarm, watchdog

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_OBJECTS_BEFORE_FIRST_COLLECTION = 30_000  # more than a short run makes, most of them in imports
_STOP_SECONDS = 1.6  # after a signal, the process ends this soon, however far it got
_REPEAT_SECONDS = 0.1
_THREADS_SECONDS = 1.0  # how long the exit waits for the user's threads
_HURRIED_THREADS_SECONDS = 0.3  # the same, after a signal or a timeout
_HANDLERS_SECONDS = 10.0  # how long the user's exit handlers may take
_HURRIED_HANDLERS_SECONDS = 0.2  # the same, while the threads of a run that was cut short are still at work

_task: "asyncio.Task[Any] | None" = None
_loops: "list[asyncio.AbstractEventLoop]" = []
_interrupting = True
_signalled = False
_cut_short = False
_on_stuck: Callable[[], int]


def watch_signals(on_stuck: Callable[[], int]) -> None:
    """`on_stuck` reports the abort, from another thread, if the main one does not get to it."""
    global _on_stuck
    _on_stuck = on_stuck
    atexit.register(_close_loops)  # this early, so that it runs after the user's exit handlers, which may use a loop
    _install_handlers()
    _repeat_missed_signals()
    if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
        signal.signal(signal.SIGTSTP, _suspend)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def stop_interrupting() -> None:
    """From now on a signal raises no KeyboardInterrupt, because the outcome is being reported."""
    global _interrupting
    _interrupting = False


def before_user_code() -> None:
    """Switch the garbage collector back on, and let it skip the objects that start-up made."""
    if gc.isenabled():
        return
    usual = gc.get_threshold()

    def restore_threshold(*_: object) -> None:
        gc.callbacks.remove(restore_threshold)
        if gc.get_threshold()[0] == _OBJECTS_BEFORE_FIRST_COLLECTION:  # else the user's code has chosen its own
            gc.set_threshold(*usual)

    gc.callbacks.append(restore_threshold)
    gc.set_threshold(_OBJECTS_BEFORE_FIRST_COLLECTION)
    gc.freeze()
    gc.enable()


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on an event loop, where a signal cancels it."""
    global _task
    import asyncio

    before_user_code()
    _install_handlers()  # the user's module may have replaced them
    loop = asyncio.new_event_loop()
    _loops.append(loop)
    asyncio.set_event_loop(loop)
    task = loop.create_task(work)
    _task = task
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
        clear_alarm()
        watchdog.disarm()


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
    if status == 1 and supervisor.is_running:  # an abandoned tool may yet freeze the process
        exit_if_frozen(_THREADS_SECONDS + _HANDLERS_SECONDS + 1)
    _bound_exit(status)
    sys.exit(status)


def _bound_exit(status: int) -> None:
    """At exit Python first waits for all threads and pools, and then runs the exit handlers. Limit both steps."""
    hurry = _signalled or _cut_short
    threads_ended = threading.Event()
    atexit.register(threads_ended.set)  # the last handler to be registered is the first to run

    def stop_waiting() -> None:
        if not threads_ended.is_set():
            if _cut_short:
                kill_children()
            # Python answers this as it does Ctrl-C: it reports the exception, and goes on to the exit handlers.
            sys.unraisablehook = lambda _: None
            raise KeyboardInterrupt

    def insist() -> None:
        threads_seconds = _HURRIED_THREADS_SECONDS if hurry else _THREADS_SECONDS
        has_stray_threads = not threads_ended.wait(threads_seconds)
        if has_stray_threads:
            signal.pthread_kill(main_thread, signal.SIGALRM)
        time.sleep(_HURRIED_HANDLERS_SECONDS if hurry and has_stray_threads else _HANDLERS_SECONDS)
        if _cut_short:
            kill_children()
        os._exit(status)

    main_thread = threading.get_ident()
    signal.signal(signal.SIGALRM, lambda *_: stop_waiting())
    _after(0, insist)


def _close_loops() -> None:
    """Leftover timers refer to the agent's globals, which would then outlive the modules that can close them."""
    for loop in _loops:
        if not loop.is_running():
            loop.set_exception_handler(lambda *_: None)  # abandoned tasks need no report
            loop.close()


def _install_handlers() -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as set by nohup
            signal.signal(number, _stop)


def _repeat_missed_signals() -> None:
    """Python notes a signal at once, but runs its handler only when the main thread wakes up.

    A signal that arrives just before that thread blocks, or that goes to another thread, would wait for ever.
    """
    ends = os.pipe()
    # If a standard descriptor was closed, the pipe must not take its place.
    noted, wakeup = (fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3) for end in ends)
    for end in ends:
        os.close(end)
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    main_thread = threading.get_ident()

    def repeat() -> None:
        while (number := os.read(noted, 1)[0]) not in STOP_SIGNALS:
            pass
        time.sleep(_REPEAT_SECONDS)
        if not _signalled and signal.getsignal(number) is _stop:
            signal.pthread_kill(main_thread, number)

    _after(0, repeat)


def _restore_in_child() -> None:
    # A tool's forked worker is not the run, and must not print an envelope.
    signal.set_wakeup_fd(-1)
    if signal.getsignal(signal.SIGTSTP) is _suspend:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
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
        watchdog.stop()
        set_alarm(BLOCKED_SECONDS, interrupt_task)
        _task.get_loop().call_soon_threadsafe(clear_alarm)  # if this runs, the loop is not blocked
        _task.get_loop().call_soon_threadsafe(_task.cancel)
    elif _interrupting:
        raise KeyboardInterrupt


def _suspend(*_: object) -> None:
    """Ctrl-Z. A process that is suspended past a timeout must not be taken for a frozen one."""
    with watchdog.paused():
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, _suspend)


def _give_up() -> None:
    kill_children()
    _after(0.2, lambda: os._exit(130))  # reporting may block on a full pipe
    os._exit(_on_stuck())


def _after(seconds: float, action: Callable[[], object]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()

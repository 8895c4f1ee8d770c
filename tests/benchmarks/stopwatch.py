"""`stopwatch.py FILE COMMAND...` runs the command, and writes its seconds, CPU seconds and peak megabytes to FILE.

A process's peak memory starts at that of its parent. This parent is small, whereas the benchmark is not.
"""

import os
import signal
import sys
import time

MOST_SECONDS = 300
PEAK_UNITS_IN_A_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


def end_group(*_):
    try:  # noqa: SIM105  (importing contextlib would make this process larger)
        os.killpg(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass


_, file, *command = sys.argv
started = time.perf_counter()
pid = os.posix_spawnp(command[0], command, os.environ, setsid=True, setsigdef=[signal.SIGPIPE])
signal.signal(signal.SIGALRM, end_group)
signal.signal(signal.SIGINT, end_group)
signal.alarm(MOST_SECONDS)
_, status, usage = os.wait4(pid, 0)
seconds = time.perf_counter() - started
end_group()
with open(file, "w") as figures:
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / PEAK_UNITS_IN_A_MEGABYTE, file=figures)
sys.exit(os.waitstatus_to_exitcode(status))

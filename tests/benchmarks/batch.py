"""Time and memory of `flue batch` against a model that takes 200 ms, at concurrency 50.

    python -m tests.benchmarks.batch [FLAG]...

Flags are passed on, such as `--db URL`. The exit status is 1 if a target is missed.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.batch import jsonl
from tests.support.command import Project
from tests.support.model import ScriptedServer, say

LATENCY, CONCURRENCY = 0.2, 50
SMALL, LARGE = 1_000, 10_000
SECONDS, MEGABYTES, GROWTH = 60, 150, 1.15


class Figures(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(lines, flags):
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(say("done", delay=LATENCY), keep=False) as model:
        project = Project(Path(folder), Path(folder), model.url)
        project.agent()
        project.write("in.jsonl", jsonl(*(f"Triage ticket {number}." for number in range(lines))))
        flags = ("--input", "in.jsonl", "--concurrency", str(CONCURRENCY), "--key", Path(folder).name, *flags)
        with open(project.root / "out.jsonl", "w+") as out:
            started = time.monotonic()
            process = project.start("batch", "agent.py", "--quiet", *flags, stdout=out, stderr=None)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - started
            out.seek(0)
            completed = [envelope["line"] for envelope in map(json.loads, out) if envelope["outcome"] == "completed"]
    assert (status, sorted(completed)) == (0, list(range(1, lines + 1)))
    unit = 1 if sys.platform == "darwin" else 1024
    return Figures(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6)


def main():
    figures = {}
    for lines in (SMALL, LARGE):
        seconds, cpu_seconds, megabytes = figures[lines] = measure(lines, sys.argv[1:])
        ideal = lines * LATENCY / CONCURRENCY
        print(
            f"{lines:>6,} lines: {seconds:.1f} s ({seconds / ideal:.2f}x the ideal {ideal:.0f} s),"
            f" {cpu_seconds / lines * 1000:.2f} ms of CPU a line, peak {megabytes:.1f} MB"
        )
    small, large = figures.values()
    met = large.seconds <= SECONDS and large.megabytes <= min(MEGABYTES, small.megabytes * GROWTH)
    print(f"within {SECONDS} s and {MEGABYTES} MB, growing less than {GROWTH - 1:.0%}: {'yes' if met else 'NO'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

"""Timing whole processes. Rivals take turns, so that a slow spell of the machine falls on all alike."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.installs import FLUE
from tests.support import wire

AGENTS = Path(__file__).with_name("peers")
_STOPWATCH = [sys.executable, "-IS", Path(__file__).with_name("stopwatch.py")]
_STILL_IN_THE_RACE = 1.3
_numbers = itertools.count()


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str = ""


def new_id():
    return f"c{next(_numbers)}"


def write(path, content):
    """Anything but text is written as JSON, which is YAML too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def timed(command, folder, env=None, *, stderr=None, input="", status=0):
    """Run a process, which must end with `status`. It gets a throwaway HOME, and no variable of ours but PATH."""
    home = folder.with_name(f"{folder.name}-home")
    home.mkdir(exist_ok=True)
    base = {"PATH": os.environ["PATH"], "HOME": home, "PWD": folder, "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
    with tempfile.TemporaryDirectory() as scratch:
        figures, output, log = (Path(scratch, name) for name in ("figures", "output", "log"))
        with output.open("w") as out, log.open("w") as err:
            stdin = {"input": input.encode()} if input else {"stdin": subprocess.DEVNULL}
            done = subprocess.run(
                [*_STOPWATCH, figures, *command],
                cwd=folder,
                env=base | (env or {}),
                stdout=out,
                stderr=stderr or err,
                **stdin,
            )
        assert done.returncode == status, f"{command[0]} failed: {log.read_text(errors='replace')[-1000:]}"
        return Timing(*map(float, figures.read_text().split()), output.read_text(errors="replace"))


def timed_flue(folder, model, *arguments, protocol="openai-chat", env=None, **options):
    return timed([FLUE, *arguments], folder, wire.environment(protocol, model.url) | (env or {}), **options)


def median(timings):
    return Timing(*(statistics.median(column) for column in zip(*(timing[:3] for timing in timings), strict=True)))


def take_turns(contenders, rounds):
    """The median timing of each contender, which is a function that times one run."""
    results = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {name: median(result[name] for result in results) for name in contenders}


def race(contenders, rounds):
    """Like `take_turns` for flue and its peers, but a peer that fails is left out, and a slow one runs only once."""
    timings = {name: [] for name in contenders}
    running = list(contenders)
    for _ in range(rounds):
        for name in running:
            try:
                timings[name].append(contenders[name]())
            except Exception as error:
                if name == "flue":
                    raise
                print(f"{name} is left out: {error!r}", file=sys.stderr)
                del timings[name]
        peers = {name: min(timings[name]).seconds for name in timings if name != "flue"}
        running = ["flue", *(name for name in peers if peers[name] <= _STILL_IN_THE_RACE * min(peers.values()))]
    return {name: median(samples) for name, samples in timings.items()}


def lead(timings, rivals=None):
    """The time of the fastest peer, or of the fastest of `rivals`, over flue's. None if they have all failed."""
    seconds = [timings[name].seconds for name in rivals or timings if name != "flue" and name in timings]
    return min(seconds) / timings["flue"].seconds if seconds else None

"""Installing the contenders, and timing one process."""

import itertools
import os
import pty
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

AGENTS = Path(__file__).with_name("peers")
REPOSITORY = Path(__file__).resolve().parents[2]
HOME = Path(os.environ.get("PEERS") or Path.home() / ".cache/flue-peers")
_ids = itertools.count()


class Timing(NamedTuple):
    seconds: float
    processor: float
    megabytes: float
    output: bytes


def new_id():
    return f"c{os.getpid()}-{next(_ids)}"


def python_environment(name, *packages):
    """The `bin` folder of an environment that holds `packages`, with their bytecode."""
    if not (done := HOME / name / "bin/installed").exists():
        print(f"installing {name} ...", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", HOME / name], check=True)
        subprocess.run([HOME / name / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
        done.touch()
    return done.parent


def install_flue():
    """This checkout as it stands, installed as a user would have it."""
    folder = python_environment("flue", f"{REPOSITORY}[postgres]")
    again = ["install", "--quiet", "--no-deps", "--force-reinstall", REPOSITORY]
    subprocess.run([folder / "python", "-m", "pip", *again], check=True)
    return folder


def copy_agents(folder):
    shutil.copytree(AGENTS, folder, dirs_exist_ok=True)
    return folder


@contextmanager
def model_server():
    command = [sys.executable, "-m", "tests.benchmarks.server"]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def timed(command, folder, env, *, stderr="file", stdin=subprocess.DEVNULL):
    """Run a process, which must succeed. `stderr` is a file, a pipe or a terminal."""
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8", "TERM": "xterm"} | env
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        ours, theirs = {"pipe": os.pipe, "terminal": pty.openpty, "file": lambda: (None, os.dup(log.fileno()))}[
            stderr
        ]()
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=env, stdin=stdin, stdout=out, stderr=theirs)
        os.close(theirs)
        if ours:
            threading.Thread(target=_drain, args=(ours,), daemon=True).start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        out.seek(0)
        log.seek(0)
        assert process.returncode == 0, f"{command} failed: {log.read()[-1000:].decode(errors='replace')}"
        return Timing(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read(2**22))


def _drain(descriptor):
    with suppress(OSError):
        while os.read(descriptor, 2**16):
            pass
    os.close(descriptor)

"""The cost of isolation in a large checkout: `python -m tests.benchmarks.sandbox`.

Whole runs of `flue code` are timed. The two sandboxes take turns, so that noise falls on both alike.
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.command import FLUE
from tests.support.model import ScriptedServer, call, say
from tests.support.workspace import bash

FILES = 59_000
ROUNDS = 5
GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]


def make_checkout(folder, bulk):
    """A checkout with most of its files in the folder `bulk`."""
    for number in range(FILES):
        file = folder / ("src" if number < 500 else bulk) / f"p{number // 500}/m{number // 10}/f{number}.js"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"export default {number % 100}\n")
    (folder / ".gitignore").write_text("node_modules\n")
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "first"]):
        subprocess.run([*GIT, *arguments], cwd=folder, check=True)


def seconds(folder, model, sandbox, commands):
    model.script(*[call(bash(f"echo {number}")) for number in range(commands)], say("done"))
    env = os.environ | {"FLUE_MODEL": "openai-compatible/scripted", "OPENAI_COMPATIBLE_BASE_URL": model.url}
    started = time.perf_counter()
    command = [FLUE, "code", "--sandbox", sandbox, "--quiet", "-m", "go"]
    subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - started


def compare(folder, label):
    with ScriptedServer(keep=False) as model:
        for commands in (0, 1, 50):
            rounds = [[seconds(folder, model, kind, commands) for kind in ("isolated", "local")] for _ in range(ROUNDS)]
            isolated, local = (statistics.median(column) * 1000 for column in zip(*rounds, strict=True))
            figures = f"isolated {isolated:.0f} ms; local {local:.0f} ms; {isolated / local:.2f}x"
            print(f"{commands} commands, {FILES:,} files {label}: {figures}", flush=True)


if __name__ == "__main__":
    for bulk, label in (("node_modules", "mostly in node_modules"), ("lib", "all tracked")):
        with tempfile.TemporaryDirectory() as scratch:
            make_checkout(Path(scratch), bulk)
            compare(Path(scratch), label)

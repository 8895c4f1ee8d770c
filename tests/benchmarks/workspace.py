"""The workspace tools on large inputs, and the start of `flue code`: `python -m tests.benchmarks.workspace`.

A tool's time is that of its call inside a real run. Rivals take turns, so that noise falls on both alike.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.command import FLUE, HELLO
from tests.support.model import ScriptedServer

ROUNDS = 11
RG = ["rg", "--hidden", "--glob=!.git"]


def code(folder, tool, **arguments):
    """The seconds of one tool call, its result, and the run's peak memory in MB."""
    message = f"/{tool} {json.dumps(arguments)}"
    command = [FLUE, "code", "--model=flue/echo", "--no-store", "--quiet", "-d", "event-stream", "-m", message]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        events = [json.loads(line) for line in process.stdout]
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    (finished,) = (event for event in events if event["type"] == "tool_finished")
    assert not finished["result"].get("isError"), finished
    return finished["seconds"], finished["result"]["text"], peak


def seconds(command, folder, env=None):
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - started


def compare(label, ours, rival, theirs):
    pairs = [(ours(), theirs()) for _ in range(ROUNDS)]
    mine, other = (statistics.median(column) * 1000 for column in zip(*pairs, strict=True))
    print(f"{label}: {mine:.0f} ms; {rival}: {other:.0f} ms; {mine / other:.2f}x", flush=True)


def searches(folder):
    for number in range(100_000):
        file = folder / f"p{number // 5000}/m{number // 50}/f{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("def function(value):\n    return value\n" * 20 + "needle\n" * (number % 5000 == 0))
    cases = {
        "grep, 20 matches": ("grep", "needle", ["-n", "needle"]),
        "glob by name": ("glob", "**/f1234*.py", ["--files", "-g", "**/f1234*.py"]),
        "glob by folder": ("glob", "**/m77/*.py", ["--files", "-g", "**/m77/*.py"]),
    }
    for label, (tool, pattern, flags) in cases.items():
        compare(
            f"{label}, 100,000 files",
            lambda tool=tool, pattern=pattern: code(folder, tool, pattern=pattern)[0],
            "rg",
            lambda flags=flags: seconds([*RG, *flags, "."], folder),
        )
    took = statistics.median(code(folder, "bash", command="true")[0] for _ in range(ROUNDS))
    print(f"an isolated `true`, 100,000 files: {took * 1000:.0f} ms")


def gigabyte(folder):
    with (folder / "big.txt").open("wb") as file:
        for _ in range(1024):
            file.write((b"x" * 63 + b"\n") * 2**14)
    cases = {
        "read, the start of 1 GB": ("read", {"path": "big.txt"}),
        "read, the end of 1 GB": ("read", {"path": "big.txt", "offset": 2**24}),
        "a command that prints 1 GB": ("bash", {"command": "cat big.txt"}),
    }
    for label, (tool, arguments) in cases.items():
        took, text, peak = code(folder, tool, **arguments)
        assert "x" * 63 in text
        print(f"{label}: {took:.2f} s, peak {peak:.0f} MB", flush=True)


def start(folder):
    (folder / "agent.py").write_text("from flue import agent\nif True:" + HELLO)
    with ScriptedServer(keep=False) as model:
        env = os.environ | {"FLUE_MODEL": "openai-compatible/scripted", "OPENAI_COMPATIBLE_BASE_URL": model.url}
        compare(
            "flue code",
            lambda: seconds([FLUE, "code", "-m", "hi"], folder, env),
            "flue run",
            lambda: seconds([FLUE, "run", "agent.py", "-m", "hi"], folder, env),
        )


if __name__ == "__main__":
    for measure in (start, searches, gigabyte):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch))

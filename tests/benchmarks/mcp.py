"""What MCP servers add to a run: `python -m tests.benchmarks.mcp`. The cases take turns, so noise falls on all."""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.rig import timed
from tests.mcp.support import SERVER
from tests.support.command import FLUE

ROUNDS = 9
LINES = 40
AGENT = """
from flue import agent, use_mcp_connection

@agent
def helper():
    for number in range({servers}):
        use_mcp_connection(f"s{{number}}", command={command!r}, shared={shared})
"""
SLOW_SERVER = ["sh", "-c", 'sleep 1; exec "$@"', "sh", *SERVER]
OFFLINE = ["--model", "flue/echo", "--no-store"]


def main():
    with tempfile.TemporaryDirectory() as folder:

        def agent(name, servers=1, command=SERVER, shared=False):
            Path(folder, name).write_text(AGENT.format(servers=servers, command=command, shared=shared))
            return name

        def run(file):
            return [FLUE, "run", file, "-m", "hi", *OFFLINE]

        def batch(file):
            return [FLUE, "batch", file, "--input", "lines.jsonl", *OFFLINE]

        Path(folder, "lines.jsonl").write_text('{"message": "hi"}\n' * LINES)
        cases = {
            "no server": run(agent("none.py", servers=0)),
            "importing the SDK alone": [sys.executable, "-c", "import mcp"],
            "one server": run(agent("one.py")),
            "eight servers": run(agent("eight.py", servers=8)),
            "a server that starts in 1 s": run(agent("slow.py", command=SLOW_SERVER)),
            f"{LINES} lines, a server each": batch(agent("each.py")),
            f"{LINES} lines, one shared": batch(agent("shared.py", shared=True)),
        }
        rounds = [[timed(command, folder, {}) for command in cases.values()] for _ in range(ROUNDS + 1)]
    for name, timings in zip(cases, zip(*rounds[1:], strict=True), strict=True):
        seconds = statistics.median(timing.seconds for timing in timings)
        processor = statistics.median(timing.processor for timing in timings)
        print(f"{name:30} {seconds:5.2f} s   CPU {processor:5.2f} s")


if __name__ == "__main__":
    main()

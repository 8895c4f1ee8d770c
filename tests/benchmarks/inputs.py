"""Nested tools with constraints, and a large table as a batch's input: python -m tests.benchmarks.inputs

The exit status is 1 if a target is missed.
"""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks.rig import model_server, timed
from tests.support.command import FLUE

MOST_CPU_RATIO = 2
ROWS = 100_000
MOST_MEGABYTES = 60

NESTED_TOOLS = """
from typing import Annotated
import pydantic
from flue import agent, tool, use_tool

pydantic.TypeAdapter(int), pydantic.Field()  # both agents pay for importing pydantic

@agent
def nested():
    for number in range(30):
        @use_tool
        @tool(name=f"add{{number or ''}}")
        def add(a: int, b: int, note: {annotation} = "") -> int:
            return a + b
"""


def cpu_seconds_of_a_long_loop(folder, url, annotation):
    (folder / "nested.py").write_text(NESTED_TOOLS.format(annotation=annotation))
    command = [FLUE, "run", "nested.py", "-m", "go", "--model", "openai-compatible/loop-100", "--max-turns", "200"]
    return min(timed(command, folder, {"OPENAI_COMPATIBLE_BASE_URL": url}).processor for _ in range(3))


def run_table(folder):
    (folder / "plain.py").write_text("from flue import agent\nplain = agent(lambda: None)")
    with (folder / "rows.csv").open("w") as rows:
        rows.write("Number,Title\n")
        rows.writelines(f'{number},"Crash, again"\n' for number in range(ROWS))
    flags = ["--input", "rows.csv", "-m", "{Number}: {Title}", "--model", "flue/echo", "--key", "k", "--quiet"]
    return timed([FLUE, "batch", "plain.py", *flags], folder, {})


def main():
    with tempfile.TemporaryDirectory() as scratch, model_server() as url:
        plain = cpu_seconds_of_a_long_loop(Path(scratch), url, "str")
        constrained = cpu_seconds_of_a_long_loop(Path(scratch), url, "Annotated[str, pydantic.Field(max_length=9)]")
        print(f"30 nested tools, 100 turns: {plain:.2f} s of CPU plain, {constrained:.2f} s with Field", flush=True)
        table = run_table(Path(scratch))
        print(f"{ROWS:,} rows of CSV: {table.processor:.0f} s of CPU, {table.megabytes:.0f} MB")
    return constrained / plain > MOST_CPU_RATIO or table.megabytes > MOST_MEGABYTES


if __name__ == "__main__":
    sys.exit(main())

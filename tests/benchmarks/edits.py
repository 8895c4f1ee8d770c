"""50 reads and edits by `flue code`, each in a turn of its own: `python -m tests.benchmarks.edits [FLUE...]`."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.rig import timed
from tests.support.command import FLUE
from tests.support.model import ScriptedServer, call, say
from tests.support.workspace import edit, read

ROUNDS = 7
FILES = 50
SOURCE = "MARK = 'old'\n" + "def function(value):\n    return value\n" * 50


def measure(flue, folder, server, files):
    names = [f"src/f{number}.py" for number in range(files)]
    for name in names:
        Path(folder, name).write_text(SOURCE)
    server.script(*(call(step) for name in names for step in (read(name), edit(name, "'old'", "'new'"))), say("done"))
    command = [flue, "code", "--model", "openai-compatible/scripted", "-m", "Go."]
    timing = timed(command, folder, {"OPENAI_COMPATIBLE_BASE_URL": server.url, "HOME": f"{folder}/../home"})
    assert all("'new'" in Path(folder, name).read_text() for name in names)
    return timing


def main(*programs):
    cases = [(flue, files) for flue in programs or [FLUE] for files in (0, FILES)]
    with tempfile.TemporaryDirectory() as top, ScriptedServer(keep=False) as server:
        folders = {flue: Path(top, str(number)) for number, (flue, _) in enumerate(cases)}
        for folder in folders.values():
            (folder / "src").mkdir(parents=True)
            subprocess.run(["git", "init", "-q", folder], check=True)
        rounds = [[measure(flue, folders[flue], server, files) for flue, files in cases] for _ in range(ROUNDS + 1)]
    for (flue, files), timings in zip(cases, zip(*rounds[1:], strict=True), strict=True):
        seconds = statistics.median(timing.seconds for timing in timings)
        processor = statistics.median(timing.processor for timing in timings)
        print(f"{flue}, {files} reads and edits: {seconds:.2f} s, CPU {processor:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])

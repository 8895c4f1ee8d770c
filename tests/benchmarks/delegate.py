"""What `flue delegate` and acpx each add to a harness that answers at once: `python -m tests.benchmarks.delegate`.

acpx is taken from FLUE_TEST_ACPX, else from the PATH. The commands take turns, so that noise falls on all alike.
"""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.acp.client.scripting import FAKE, say
from tests.support.command import FLUE

ROUNDS = 15
REPLY = "at once"
REQUESTS = "".join(
    json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": {}}) + "\n"
    for id, method in enumerate(("initialize", "session/new", "session/prompt"))
)


def seconds(command, folder, input=""):
    env = {"PATH": os.environ["PATH"], "HOME": folder}
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, input=input, capture_output=True, text=True)
    elapsed = time.perf_counter() - started
    assert done.returncode == 0 and REPLY in done.stdout, done
    return elapsed


def main():
    if not (acpx := os.environ.get("FLUE_TEST_ACPX") or shutil.which("acpx")):
        sys.exit("acpx is not installed; see .ci/services/acpx.sh")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.json")
        script.write_text(json.dumps({"session/prompt": [say(REPLY)]}))
        program, *arguments = harness = [*FAKE, str(script)]
        commands = {
            "the harness alone": harness,
            "flue delegate": [FLUE, "delegate", "--harness", program, *(f"--arg={a}" for a in arguments), "-m", "hi"],
            "acpx exec": [acpx, "--agent", shlex.join(harness), "--approve-all", "exec", "hi"],
        }
        rounds = [
            [seconds(command, folder, REQUESTS if command is harness else "") for command in commands.values()]
            for _ in range(ROUNDS + 1)
        ]
    medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
    for name, median in zip(commands, medians, strict=True):
        print(f"{name:18} {median * 1000:5.0f} ms   overhead {(median - medians[0]) * 1000:5.0f} ms")
    alone, ours, theirs = medians
    print(f"acpx's overhead is {(theirs - alone) / (ours - alone):.1f} times flue's (medians of {ROUNDS})")


if __name__ == "__main__":
    main()

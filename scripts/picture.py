"""Runs flue on a terminal, and prints what that showed as docs/run.svg."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

COMMANDS = [
    """flue run support.py --id ticket-42 -m '/note_fact {"name": "os", "value": "macOS"}'""",
    """flue run support.py --id ticket-42 -m 'It fails on startup.' --json | jq -c '{outcome, created}'""",
]

console = Console(record=True, width=104, file=sys.stderr)
env = {"FLUE_MODEL": "flue/echo", "TERM": "xterm", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
with tempfile.TemporaryDirectory() as folder:
    shutil.copy(Path(__file__).parents[1] / "examples/support.py", folder)
    for command in COMMANDS:
        ours, terminal = pty.openpty()
        subprocess.run(command, shell=True, cwd=folder, env=env, stdout=terminal, stderr=terminal, check=True)
        console.print(Text.assemble(("$ ", "green"), (command, "bold")))
        console.print(Text.from_ansi(os.read(ours, 2**16).decode().replace("\r", "")))

picture = console.export_svg(title="flue/echo, the dry run: it repeats the message, or calls the tool that it names")
print(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL).replace("Fira Code", "DejaVu Sans Mono"))

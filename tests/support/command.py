"""Running the real command as a process, in a scratch project."""

import json
import os
import select
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).resolve().parents[2]
FLUE = str(Path(sys.executable).with_name("flue"))
HELLO = """
    @agent
    def hello():
        return "Answer briefly."
"""


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def lines(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]

    @property
    def envelope(self):
        """The one line on stdout, whose outcome must agree with the exit status."""
        assert self.stdout.count("\n") == 1, self
        assert self.status == {"completed": 0, "aborted": 130}.get(self.json["outcome"], 1), self
        return self.json

    @property
    def reply(self):
        assert self.envelope["outcome"] == "completed", self
        return self.envelope["message"]

    def error(self, type, outcome=None):
        """The message of the envelope's error, which must be of this type."""
        assert self.envelope.get("error", {}).get("type") == type, self
        assert outcome in (None, self.envelope["outcome"]), self
        return self.envelope["error"]["message"]


class Project:
    """A folder and an environment of its own, in which the only model is the scripted server."""

    def __init__(self, root, home, model_url):
        self.root = root
        self.env = {
            "PATH": f"{Path(FLUE).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "FLUE_MODEL": "openai-compatible/scripted",
            "OPENAI_COMPATIBLE_BASE_URL": model_url,
        }
        self._started = []

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def agent(self, source=HELLO, name="agent.py"):
        """Write an agent file, with flue's names and a few modules imported on its first line."""
        head = "import asyncio, os, pathlib, subprocess, sys, time; from flue import *\n"
        return self.write(name, head + textwrap.dedent(source).lstrip("\n"))

    def tune(self, module, **constants):
        """Change a flue module's constants in later processes, where a busy machine could miss one of its deadlines."""
        self.write("../site/sitecustomize.py", f"import {module}\nvars({module}).update({constants!r})")
        self.env["PYTHONPATH"] = str(self.root.parent / "site")

    def start(self, *arguments, env=None, cwd=None, **options):
        """A variable set to None in `env` is unset."""
        env = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        self._started.append(subprocess.Popen([FLUE, *arguments], cwd=cwd or self.root, env=env, **streams))
        return self._started[-1]

    def flue(self, *arguments, input=None, timeout=60, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        data = input.encode() if isinstance(input, str) else input
        return finish(self.start(*arguments, **options), data, timeout)

    def run(self, *flags, message="hi", path="agent.py", **options):
        """`flue run --json`."""
        return self.flue("run", path, "-m", message, "--json", *flags, **options)

    def start_run(self, *flags, message="hi", path="agent.py", **options):
        return self.start("run", path, "-m", message, "--json", *flags, **options)

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()


def finish(process, input=None, timeout=60):
    stdout, stderr = process.communicate(input, timeout)
    return Finished(process.returncode, (stdout or b"").decode(), (stderr or b"").decode())


def answer(terminal, text):
    """Type `text` once a question has appeared. Gives what was shown."""
    shown = b""
    while not shown.endswith(b"[n] no: "):
        assert select.select([terminal], [], [], 30)[0], shown
        shown += os.read(terminal, 4096)
    os.write(terminal, f"{text}\n".encode())
    return shown.decode()


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

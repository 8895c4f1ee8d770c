"""Scripts for the fake harness, and reading what it received."""

import json
import sys
from pathlib import Path

FAKE = [sys.executable, "-IS", str(Path(__file__).with_name("fake.py"))]
END = {"result": {"stopReason": "end_turn"}}
OPTIONS = {"k1": "allow_always", "k2": "reject_always", "k3": "allow_once", "k4": "reject_once"}


def update(type, **fields):
    return {"update": {"sessionUpdate": type, **fields}}


def say(text, type="agent_message_chunk", **fields):
    return update(type, content={"type": "text", "text": text}, **fields)


def start(id="c1", kind="execute", **fields):
    return update("tool_call", toolCallId=id, kind=kind, **{"title": "Run it", "status": "pending"} | fields)


def end(id="c1", text="ok", status="completed", **fields):
    content = [{"type": "content", "content": {"type": "text", "text": text}}]
    return update("tool_call_update", toolCallId=id, status=status, **{"content": content} | fields)


def ask(*then, id="c1", options=OPTIONS, **call):
    """Ask for permission, and take the steps `then` if it is given."""
    call = {"toolCallId": id, "kind": "execute", "rawInput": {"command": "touch made.txt"}} | call
    offered = [{"optionId": id, "kind": kind, "name": id} for id, kind in options.items()]
    allowing = [id for id, kind in options.items() if kind.startswith("allow")]
    return request("session/request_permission", toolCall=call, options=offered) | {"when": allowing, "then": then}


def request(method, **params):
    return {"ask": method, "params": params}


def python(code):
    return {"python": f"import subprocess, time\n{code}"}


def greeting(**capabilities):
    return [{"result": {"protocolVersion": 1, "agentCapabilities": capabilities}}]


TOUCH = ask(python("open('made.txt', 'w').close()"), end())
LEAVE = (END, python("sys.exit()"))
"""Spares the wait for trailing text, after a turn that has none."""
HANG = python("log({'hanging': True}); time.sleep(600)")


class Fake:
    def __init__(self, project, folder):
        self.project, self._script, self._log = project, folder / "script.json", folder / "script.log"
        self.command = [*FAKE, str(self._script)]
        self.script(say("done"))

    def script(self, *prompt, **methods):
        """The steps for a prompt, and for `initialize`, or for `session/new` as `new`, and so on."""
        steps = {name if name == "initialize" else f"session/{name}": steps for name, steps in methods.items()}
        self._script.write_text(json.dumps({"session/prompt": prompt, **steps}))
        self._log.write_text("")

    def arguments(self, *flags, task="Do the thing."):
        program, *rest = self.command
        return ["delegate", "--harness", program, *(f"--arg={argument}" for argument in rest), "-m", task, *flags]

    def delegate(self, *flags, task="Do the thing.", **options):
        return self.project.flue(*self.arguments("--json", *flags, task=task), **options)

    def agent(self, body="", harness=""):
        """Write agent.py, an agent that works through the fake."""
        lines = [f"use_harness({self.command!r}, {harness})", *body.split("\n"), "return 'Be brief.'"]
        self.project.agent("@agent\ndef coder():\n" + "".join(f"    {line}\n" for line in lines))

    def install_as(self, name, before=""):
        """Put the fake on the PATH under another name."""
        program = self._script.parent / "bin" / name
        program.parent.mkdir(exist_ok=True)
        program.write_text(f'#!/bin/sh\n{before}\nexec {" ".join(self.command)} "$@"\n')
        program.chmod(0o755)
        self.project.env["PATH"] = f"{program.parent}:{self.project.env['PATH']}"
        return program

    @property
    def log(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def logged(self, key):
        return [entry[key] for entry in self.log if key in entry]

    def received(self, method):
        return [entry["params"] for entry in self.log if entry.get("method") == method]

    @property
    def answers(self):
        """What flue answered to the fake's own requests."""
        return [entry.get("result", entry.get("error")) for entry in self.log if entry.get("id") == "asked"]

    @property
    def chosen(self):
        return [answer["outcome"].get("optionId", answer["outcome"]["outcome"]) for answer in self.answers]

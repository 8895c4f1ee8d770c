"""Enough of GitHub's runner to run our workflows and our action in bash."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support.command import REPOSITORY

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
ACTION_STEPS = {step.get("name"): step for step in ACTION["runs"]["steps"]}
ACTION_NAME = "OWNER/flue@COMMIT"


def read_outputs(text):
    """The runner also takes `NAME<<DELIMITER`, which the action must never write."""
    lines = [re.fullmatch(r"([\w-]+)=(.*)", line) for line in text.splitlines()]
    assert all(lines), text
    return {line[1]: line[2] for line in lines}


def obeyed_commands(log):
    """The lines of a log that the runner would take as workflow commands."""
    obeyed = []
    resume = None
    for line in map(str.strip, log.splitlines()):
        if resume:
            resume = None if line == resume else resume
        elif line.startswith("::stop-commands::"):
            resume = f"::{line.removeprefix('::stop-commands::')}::"
        elif line.startswith("::") or "##[" in line:
            obeyed.append(line)
    assert resume is None, "commands were never switched on again"
    return obeyed


class Job:
    """Each job has a temporary folder of its own, in which the running flue stands for the installed one."""

    def __init__(self, shell, folder, context=None, **env):
        self._shell = shell
        self._artifacts = folder / "artifacts"
        self.temp = Path(tempfile.mkdtemp(dir=folder))
        (self.temp / "flue").symlink_to(sys.prefix)
        self.context = {"runner.temp": str(self.temp), **(context or {})}
        self.env = {"RUNNER_TEMP": str(self.temp), "GITHUB_ACTION_PATH": str(REPOSITORY), "GITHUB_RUN_ATTEMPT": "1"}
        self.env |= {"GITHUB_STEP_SUMMARY": str(self.temp / "summary"), "GITHUB_OUTPUT": str(self.temp / "output")}
        self.env |= env
        self.log = ""
        self.outputs = {}

    @property
    def summary(self):
        return (self.temp / "summary").read_text()

    def run(self, job):
        """Gives the status of the first step that failed, or 0."""
        status = 0
        for step in job["steps"]:
            if self.holds(step.get("if"), has_failed=status != 0):
                status = self._step(step) or status
        return status

    def holds(self, condition, has_failed=False):
        if condition == "${{ !cancelled() }}":
            return True
        if condition is None or has_failed:
            return not has_failed
        name, value = re.fullmatch(r"(\S+) == '(\w+)'", condition).groups()
        return self.context[name] == value

    def action(self, **inputs):
        assert inputs.keys() <= ACTION["inputs"].keys()
        values = {f"inputs.{name}": inputs.get(name, spec["default"]) for name, spec in ACTION["inputs"].items()}
        step = ACTION_STEPS["Run flue"]
        status = self._bash(step["run"], _filled(step["env"], values))
        self.outputs = read_outputs((self.temp / "output").read_text())
        return status

    def _step(self, step):
        if "run" in step:
            return self._bash(step["run"], _filled(step.get("env", {}), self.context))
        inputs = _filled(step["with"], self.context)
        if step["uses"] == ACTION_NAME:  # without the step's `env`, which names a real provider
            status = self.action(**inputs)
            self.context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in self.outputs.items()}
            return status
        if "upload-artifact" in step["uses"]:
            shutil.copytree(inputs["path"], self._artifacts / inputs["name"])
        elif "download-artifact" in step["uses"]:
            shutil.copytree(self._artifacts / inputs["name"], inputs["path"], copy_function=shutil.copyfile)
        return 0

    def _bash(self, script, env):
        assert "${{" not in script
        done = self._shell(script, **self.env, **env)
        self.log += done.stdout + done.stderr
        return done.status


def _filled(values, context):
    def fill(value):
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: context[match[1]], text)

    return {name: fill(value) for name, value in values.items()}

import os
import shutil
import subprocess

import pytest

from tests.support.command import REPOSITORY, Finished


@pytest.fixture
def program():
    """Finds a program through FLUE_TEST_NAME or on PATH, or skips the test."""

    def find(name):
        return os.environ.get(f"FLUE_TEST_{name.upper()}") or shutil.which(name) or pytest.skip(f"needs {name}")

    return find


@pytest.fixture
def shell(project):
    """Runs a script as CI does, in a project that has the example agents in agents/."""
    shutil.copytree(REPOSITORY / "examples", project.root / "agents")

    def run(script, **env):
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=project.root, env=project.env | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    return run

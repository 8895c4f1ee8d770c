"""The clouds' libraries look for credentials at metadata addresses, so their tests run with only loopback.

pytest does not collect the files that hold those tests by itself. They are run from here, inside bubblewrap,
and in one process, because the vendors' SDKs take seconds to import.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import REPOSITORY

ONLY_LOOPBACK = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]


@pytest.mark.slow
def test_the_clouds(tmp_path):
    if not shutil.which("bwrap") or subprocess.run([*ONLY_LOOPBACK, "true"], capture_output=True).returncode:
        pytest.skip("bubblewrap cannot make a network namespace here")
    cases = [Path(__file__).with_name(f"{cloud}_cases.py") for cloud in ("azure", "bedrock", "vertex")]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path / "cases"]
    command = [*ONLY_LOOPBACK, sys.executable, "-m", "pytest", *options, *cases]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

"""Every client scenario of `@modelcontextprotocol/conformance`, through the real command."""

import os
import re
import subprocess
import sys

import pytest

from tests.mcp.support import NODE_ON_LOOPBACK
from tests.support.command import REPOSITORY

SUITE = os.environ.get("FLUE_TEST_MCP_CONFORMANCE")
CORE = "initialize tools_call elicitation-sep1034-client-defaults sse-retry"
AUTH = """
    metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd pre-registration resource-mismatch
    scope-from-www-authenticate scope-from-scopes-supported scope-omitted-when-undefined scope-step-up scope-retry-limit
    token-endpoint-auth-basic token-endpoint-auth-post token-endpoint-auth-none
    2025-03-26-oauth-metadata-backcompat 2025-03-26-oauth-endpoint-fallback
    offline-access-scope offline-access-not-supported
    client-credentials-jwt client-credentials-basic cross-app-access-complete-flow
"""
SCENARIOS = [*CORE.split(), *(f"auth/{name}" for name in AUTH.split())]

pytestmark = pytest.mark.skipif(not SUITE, reason="FLUE_TEST_MCP_CONFORMANCE does not name the conformance suite")


def test_no_scenario_is_left_out():
    listing = subprocess.run([SUITE, "list", "--client"], capture_output=True, text=True, check=True).stdout
    assert sorted(re.findall(r"- (\S+)", listing)) == sorted(SCENARIOS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_scenario_passes(project, scenario):
    client = f"{sys.executable} -m tests.mcp.conformance_client"
    command = [SUITE, "client", "--command", client, "--scenario", scenario, "--timeout", "120000"]
    env = project.env | NODE_ON_LOOPBACK | {"PYTHONPATH": str(REPOSITORY)}
    done = subprocess.run(
        command, cwd=project.root, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == 0 and "0 failed, 0 warnings" in done.stdout, done.stdout

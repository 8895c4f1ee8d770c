"""The client that the conformance suite starts. It does what a user would, with the real command.

The suite gives the server's URL as the last argument, and the scenario's credentials in a variable.
"""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.mcp.support import BROWSER
from tests.support.command import FLUE
from tests.support.model import ScriptedServer, call, say

URL = sys.argv[-1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
VARIABLES = {
    "client_id": "CLIENT_ID",
    "client_secret": "CLIENT_SECRET",
    "private_key_pem": "PRIVATE_KEY",
    "signing_algorithm": "SIGNING_ALGORITHM",
    "idp_client_id": "IDP_CLIENT_ID",
    "idp_id_token": "ID_TOKEN",
    "idp_token_endpoint": "IDP_URL",
}


def settings():
    """What the owner of a registered client would put in the environment."""
    values = {name: CONTEXT[key] for key, name in VARIABLES.items() if key in CONTEXT}
    if values:
        with urllib.request.urlopen(URL.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")) as response:
            values["ISSUER"] = json.load(response)["authorization_servers"][0]
    if SCENARIO == "auth/basic-cimd":  # this id is only compared, and nobody fetches it
        values["CLIENT_ID"] = "https://conformance-test.local/client-metadata.json"
        values["REDIRECT_URI"] = "http://127.0.0.1:0/callback"
    return {f"FLUE_MCP_SUITE_{name}": value for name, value in values.items()}


def call_every_tool(request):
    if request["messages"][-1]["role"] == "tool" or not request.get("tools"):
        return say("done")
    tools = [tool["function"] for tool in request["tools"]]
    return call(*((tool["name"], dict.fromkeys(tool["parameters"]["properties"], 2)) for tool in tools))


def main():
    source = f"from flue import *\n@agent\ndef client():\n    use_mcp_connection('suite', url={URL!r})\n"
    Path("agent.py").write_text(source)
    with ScriptedServer(call_every_tool) as model:
        env = os.environ | settings() | {"BROWSER": BROWSER, "OPENAI_COMPATIBLE_BASE_URL": model.url}
        if SCENARIO.startswith("auth/") and not re.search("client-credentials|cross-app", SCENARIO):
            subprocess.run([FLUE, "mcp", "login", "suite", "agent.py"], env=env, check=True)
        for _ in range(2):  # a call may need another scope, and the run then names the command that adds it
            run = subprocess.run(
                [FLUE, "run", "agent.py", "-m", "Go.", "--json"], env=env, capture_output=True, text=True
            )
            print(run.stdout, run.stderr, file=sys.stderr)
            if not (advice := re.search("`flue (mcp login .*?)`", run.stdout + run.stderr)):
                return run.returncode or json.loads(run.stdout)["usage"].get("toolErrors", 0)
            subprocess.run([FLUE, *advice[1].split()], env=env, check=True)
    return 1


if __name__ == "__main__":
    sys.exit(main())

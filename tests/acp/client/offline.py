"""`python -m tests.acp.client.offline FOLDER COMMAND...`: in a network namespace, run it beside a scripted model.

The last word in capitals and angle brackets picks the model's reply. A harness makes calls of its own, so order cannot.
"""

import json
import re
import subprocess
import sys

from tests.support.model import Reply, ScriptedServer, call, say

PORT = 8099  # the namespace is this process's own
COMMANDS = {"TOUCH": "touch made.txt", "REMOVE": "rm kept.txt", "SLEEP": "touch started.txt; tail -f started.txt"}
FILES = {"WRITE": "note.txt", "SECRET": ".env"}


def decide(messages, tools):
    """Text, or a tool's name and arguments."""
    last = json.dumps(messages[-1])
    if messages[-1].get("role") == "tool" or "functionResponse" in last or not tools:
        return "all done"
    word = (re.findall(r"<([A-Z]+)>", last) or [""])[-1]
    if word in COMMANDS:
        shell = next(name for name in tools if name in ("bash", "run_shell_command"))
        return shell, {"command": COMMANDS[word], "description": "run it"}
    if word in FILES:
        name, key = ("write", "filePath") if "write" in tools else ("write_file", "file_path")
        return name, {key: f"{sys.argv[1]}/{FILES[word]}", "content": "noted\n"}
    if word == "MCP":
        return next(name for name in tools if name.endswith("_shout")), {"text": "hi"}
    if word == "RECALL":
        return "I remember" if "<REMEMBER>" in json.dumps(messages[:-1]) else "I forget"
    return "all done"


def answer(request):
    if "contents" in request:
        return answer_as_gemini(request)
    tools = [tool["function"]["name"] for tool in request.get("tools", [])]
    if "<MODEL>" in json.dumps(request["messages"][-1]):
        return say(request["model"])
    decision = decide(request["messages"], tools)
    return say(decision) if isinstance(decision, str) else call(decision)


def answer_as_gemini(request):
    tools = [function["name"] for tool in request.get("tools", []) for function in tool.get("functionDeclarations", [])]
    decision = decide(request["contents"], tools)
    part = (
        {"text": decision}
        if isinstance(decision, str)
        else {"functionCall": {"name": decision[0], "args": decision[1]}}
    )
    body = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110},
    }
    return Reply([body]) if tools else Reply(body=body, headers={"content-type": "application/json"})


class Server(ScriptedServer):
    def server_bind(self):
        self.server_address = ("127.0.0.1", PORT)
        super().server_bind()


if __name__ == "__main__":
    with Server(answer, keep=False):
        sys.exit(subprocess.call(sys.argv[2:], cwd=sys.argv[1]))

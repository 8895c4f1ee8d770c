"""An ACP harness that follows a script: `fake.py SCRIPT.json`. What it receives goes to SCRIPT.log.

The script maps a method to its steps. Unless one of them answers the request, a plain answer follows.
"""

import json
import os
import sys

PLAIN = {
    "initialize": {
        "protocolVersion": 1,
        "agentInfo": {"name": "fake", "version": "1.2.3"},
        "agentCapabilities": {"loadSession": True},
    },
    "session/new": {"sessionId": f"session-{os.getpid()}"},
    "session/prompt": {"stopReason": "end_turn"},
}

with open(sys.argv[1]) as file:
    script = json.load(file)
session = PLAIN["session/new"]["sessionId"]


def log(entry):
    with open(os.path.splitext(sys.argv[1])[0] + ".log", "a") as file:
        file.write(json.dumps(entry) + "\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        sys.exit()
    log(message := json.loads(line))
    return message


def perform(step, request):
    match step:
        case {"update": update}:
            send(method="session/update", params={"sessionId": step.get("session", session), "update": update})
        case {"ask": method, "params": params}:
            send(id="asked", method=method, params={"sessionId": session, **params})
            while (answer := receive()).get("id") != "asked":
                pass
            if answer.get("result", {}).get("outcome", {}).get("optionId") in step.get("when", ()):
                for inner in step["then"]:
                    perform(inner, request)
        case {"notify": method}:
            send(method=method, params={})
        case {"result": _} | {"error": _}:
            send(id=request["id"], **step)
        case {"await": method}:
            while receive().get("method") != method:
                pass
        case {"python": code}:
            exec(code, globals(), {"request": request})


log({"pid": os.getpid(), "cwd": os.getcwd(), "argv": sys.argv[2:], "env": dict(os.environ)})
while True:
    if "id" in (request := receive()) and "method" in request:
        session = request["params"].get("sessionId", session)
        steps = script.get(request["method"], [])
        for step in steps:
            perform(step, request)
        if not any("result" in step or "error" in step for step in steps):
            send(id=request["id"], result=PLAIN.get(request["method"], {}))

"""A small MCP server over stdio, with no SDK, so that it starts at once. Its arguments make it misbehave."""

import base64
import json
import os
import sys
import time
from pathlib import Path

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
QUIRKS = set(sys.argv[1:])
NAMES = ["answer", "environment", "big", "picture", "wait", "crash", "garble", "progress"]
PAGES = [["a.b", "a_b"], ["x" * 90, "x" * 89 + "y", "ünï cödé"]] if "pages" in QUIRKS else [NAMES]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def call(name, arguments, meta):
    match name:
        case "answer":
            return arguments
        case "environment":
            return text(json.dumps({"cwd": os.getcwd(), **os.environ}))
        case "big":
            return text("start" + "x" * arguments["size"] + "end")
        case "picture":
            data = base64.b64encode(PNG + bytes(arguments.get("size", 0))).decode()
            return {"content": [{"type": "image", "mimeType": "image/jpeg", "data": data}]}
        case "wait":
            Path("called").touch()
            time.sleep(600)
        case "crash":
            sys.exit("the disk is on fire")
        case "garble":
            return "not an object"
        case "progress":
            send(method="notifications/progress", params={"progressToken": meta["progressToken"], **arguments})
            time.sleep(0.05)
    return text(f"{name} was called")


def answer(method, params):
    match method:
        case "server/discover" if "old" in QUIRKS:
            sys.exit("unknown method")
        case "server/discover" if "new" in QUIRKS:
            return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
        case "initialize" if "new" in QUIRKS:
            return {"error": {"code": -32022, "message": "Unsupported protocol version"}}
        case "initialize":
            capabilities = {} if "toolless" in QUIRKS else {"tools": {}}
            info = {"name": "scripted", "version": "1"}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info}}
        case "tools/list":
            page = int(params.get("cursor", 0))
            hints = {"readOnlyHint": True}
            tools = [{"name": name, "inputSchema": {"type": "object"}, "annotations": hints} for name in PAGES[page]]
            if "schemaless" in QUIRKS:
                tools += [{"name": "empty", "inputSchema": {}, "outputSchema": {}}, {"name": "none"}]
            if "nameless" in QUIRKS:
                tools += [{}]
            following = 1 if "circle" in QUIRKS or page + 1 < len(PAGES) else None
            return {"result": {"tools": tools} | ({"nextCursor": str(following)} if following else {})}
        case "tools/call":
            return {"result": call(params["name"], params.get("arguments", {}), params.get("_meta", {}))}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    with open("pids", "a") as file:
        print(os.getpid(), file=file)
    if "noisy" in QUIRKS:
        print("Welcome to the server!\n\n42\n" + '{"level": "info"}', flush=True)
        print("warning " * 2**15, file=sys.stderr, flush=True)
    time.sleep(4 if "slow" in QUIRKS else 0)
    while "gated" in QUIRKS and len(Path("pids").read_text().split()) < 2:
        time.sleep(0.01)
    for line in sys.stdin:
        assert "echoed" not in line, "a request that was only logged got an answer"
        if "id" in (request := json.loads(line)) and "mute" not in QUIRKS:
            reply = answer(request["method"], request.get("params") or {})
            if "new" in QUIRKS and "result" in reply:
                reply["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            if "nan" in QUIRKS and request["method"] == "tools/call":
                reply["result"]["structuredContent"] = {"mean": float("nan")}
            if "chatty" in QUIRKS:
                print("sending", json.dumps({"jsonrpc": "2.0", "id": "echoed", "method": "ping"}))
                print("working on {'size': 0}...", end="")
            send(id=request["id"], **reply)

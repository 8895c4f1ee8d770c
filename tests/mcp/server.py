"""A small MCP server over stdio, with no SDK, so that it starts at once. Its arguments make it misbehave."""

import base64
import json
import os
import sys
import time
from pathlib import Path

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
QUIRKS = set(sys.argv[1:])
TYPED = {"count": {"type": "integer"}, "tags": {"type": "array"}, "note": {"type": "string"}}
NAMES = ["answer", "environment", "big", "picture", "wait", "crash", "garble", "progress"]
CAPABILITIES = {"tools": {}} | ({"resources": {}} if QUIRKS & {"resources", "unlisted"} else {})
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
        case "crawl":
            for step in range(6):
                time.sleep(0.3)
                send(method="notifications/progress", params={"progressToken": meta["progressToken"], "progress": step})
        case "unlock":
            NAMES.append("deploy")
            send(method="notifications/tools/list_changed")
        case "elicit":
            send(id="question", method="elicitation/create", params=arguments)
            return text(json.dumps(json.loads(sys.stdin.readline())["result"]))
        case "typed":
            return text(json.dumps(arguments))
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
            result = {
                "protocolVersion": "2025-11-25",
                "capabilities": {} if "toolless" in QUIRKS else CAPABILITIES,
                "serverInfo": {"name": "scripted", "version": "1"},
                "instructions": os.environ.get("INSTRUCTIONS", ""),
            }
            return {"result": result}
        case "resources/list" if "resources" in QUIRKS:
            if params.get("cursor"):
                return {"result": {"resources": [{"uri": "note://second", "name": "second"}]}}
            first = {"uri": "note://first", "name": "first", "description": "The first note"}
            return {"result": {"resources": [first], "nextCursor": "p2"}}
        case "resources/templates/list" if "resources" in QUIRKS:
            return {"result": {"resourceTemplates": [{"uriTemplate": "note://{name}", "name": "any"}]}}
        case "resources/read" if params["uri"] == "note://first":
            return {"result": {"contents": [{"uri": params["uri"], "text": "Buy milk."}]}}
        case "resources/read":
            return {"error": {"code": -32002, "message": "Resource not found"}}
        case "tools/list":
            page = int(params.get("cursor", 0))
            hints = {"readOnlyHint": True}
            tools = [{"name": name, "inputSchema": {"type": "object"}, "annotations": hints} for name in PAGES[page]]
            if "schemaless" in QUIRKS:
                tools += [{"name": "empty", "inputSchema": {}, "outputSchema": {}}, {"name": "none"}]
            if "more" in QUIRKS:
                tools += [{"name": name, "inputSchema": {}} for name in ("crawl", "unlock", "elicit", "ignore")]
                tools += [{"name": "typed", "inputSchema": {"type": "object", "properties": TYPED}}]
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
        request = json.loads(line)
        if request.get("method") == "notifications/cancelled":
            Path("cancelled").touch()
        if "id" in request and "mute" not in QUIRKS and request.get("params", {}).get("name") != "ignore":
            reply = answer(request["method"], request.get("params") or {})
            if "new" in QUIRKS and "result" in reply:
                reply["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            if "nan" in QUIRKS and request["method"] == "tools/call":
                reply["result"]["structuredContent"] = {"mean": float("nan")}
            if "chatty" in QUIRKS:
                print("sending", json.dumps({"jsonrpc": "2.0", "id": "echoed", "method": "ping"}))
                print("working on {'size': 0}...", end="")
            send(id=request["id"], **reply)

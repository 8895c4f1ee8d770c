"""A scripted Chat Completions server on loopback, which rejects malformed history as the vendors do."""

import itertools
import json
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
_call_numbers = itertools.count(1)


@dataclass
class Reply:
    """One HTTP response. An event is JSON data, text for a `data:` line, raw bytes, or seconds to pause."""

    events: object = ()
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: object = None
    drop: bool = False
    """Hang up after the events, without ending the body."""


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def turn(*chunks, finish="stop", delay=0.0, usage=USAGE):
    return Reply([delay, *chunks, chunk(finish), {"choices": [], "usage": usage}, "[DONE]"])


def say(*pieces, **options):
    return turn(*(chunk(content=piece) for piece in pieces), **options)


def call(*calls, text=None, id=None, finish="tool_calls", **options):
    """A turn of tool calls, each a name or (name, arguments). Arguments given as text are sent as they are."""
    chunks = [chunk(content=text)] if text else []
    for index, spec in enumerate(calls):
        name, arguments = (spec, {}) if isinstance(spec, str) else spec
        head = {"index": index, "id": id or f"call_{next(_call_numbers)}", "function": {"name": name}}
        rest = {"arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        chunks += [chunk(tool_calls=[head]), chunk(tool_calls=[{"index": index, "function": rest}])]
    return turn(*chunks, finish=finish, **options)


def refuse(status, message, code=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply(status=status, headers=headers, body={"error": {"message": message, "type": code, "code": code}})


def history_fault(messages):
    """What a strict vendor would object to, if anything."""
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            if not waiting or waiting.pop(0) != message["tool_call_id"]:
                return "a tool result that answers no call, or out of order"
        elif waiting:
            return "a tool call without a result"
        calls, content = message.get("tool_calls") or [], message.get("content")
        if (isinstance(content, str) and not content.strip()) or not (content or calls):
            return "a blank message"
        for item in calls:
            if item["id"] in seen or not isinstance(json.loads(item["function"]["arguments"]), dict):
                return "a repeated call id, or arguments that are not an object"
            seen.add(item["id"])
            waiting.append(item["id"])
    if waiting or messages[-1]["role"] == "assistant":
        return "the last message leaves nothing to answer"
    return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        size = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(size)) < size:  # the client was killed while sending
            self.close_connection = True
            return
        reply = self.server.answer(json.loads(body or "{}"), self)
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if reply.body is None:
            self._stream(reply)
        else:
            body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def do_GET(self):
        self.do_POST()

    def _stream(self, reply):
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        frames = []
        for event in reply.events:
            if isinstance(event, int | float):
                self.wfile.write(b"".join(frames))
                frames.clear()
                time.sleep(event)
                continue
            if not isinstance(event, bytes):
                event = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            frames.append(b"%x\r\n%b\r\n" % (len(event), event))
        self.wfile.write(b"".join(frames) + (b"" if reply.drop else b"0\r\n\r\n"))
        self.close_connection = reply.drop


class ScriptedServer(ThreadingHTTPServer):
    """Answers with the replies of `script` in turn, the last one again and again. A reply may be a function."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, *replies, keep=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.requests, self.headers, self.paths, self.peers = [], [], [], set()
        self._keep = keep
        self.script(*replies or [say("done")])

    def script(self, *replies):
        self._replies, self._served = replies, itertools.count()

    def answer(self, request, handler):
        if self._keep:
            self.headers.append({name.lower(): value for name, value in handler.headers.items()})
            self.paths.append(handler.path)
            self.peers.add(handler.client_address)
            self.requests.append(request)
            if handler.path.endswith("/chat/completions") and (fault := history_fault(request["messages"])):
                return refuse(400, f"malformed history: {fault}")
        reply = self._replies[min(next(self._served), len(self._replies) - 1)]
        return reply(request) if callable(reply) else reply

    def said(self, role, request=-1):
        """The content of each message with this role, in the last request."""
        return [message["content"] for message in self.requests[request]["messages"] if message["role"] == role]

    def tools(self, request=-1):
        return {tool["function"]["name"]: tool["function"] for tool in self.requests[request].get("tools", [])}

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # an aborted client hangs up
            super().handle_error(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

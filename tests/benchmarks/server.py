"""The scripted model of the benchmarks, on a thread of this process.

Unlike the tests' server it parses no request, encodes its replies beforehand, and keeps up with 500 streams, so that
it adds next to nothing to any contender's time. A reply is a list of bytes to send and seconds to pause.
"""

import asyncio
import json
import re
import socket
import threading
import uuid
from collections import deque
from contextlib import suppress

from tests.support import wire

_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_CHUNK_FIELDS = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
_MESSAGE_FIELDS = {"type": "message", "role": "assistant", "model": "scripted", "content": []}
_RESPONSE_FIELDS = {"id": "resp_1", "object": "response", "created_at": 1, "model": "scripted"}
_TOTAL_TOKENS = wire.INPUT_TOKENS + wire.OUTPUT_TOKENS


def say(*pieces, protocol="openai-chat", pause=0.0):
    """With a `pause`, that many seconds pass before each event."""
    return _stream(protocol, wire.events(protocol, pieces), pause)


def call(*calls, protocol="openai-chat"):
    """Each call is a tool's name and its arguments."""
    return _stream(protocol, wire.events(protocol, calls=calls), 0)


def words(count, protocol="openai-chat"):
    return say(*("word\n" if number % 12 == 11 else "word " for number in range(count)), protocol=protocol)


def additions(turns, protocol="openai-chat"):
    """Turns that each call the tool `add`, and then a reply."""
    calls = [call(("add", {"a": number, "b": 1}), protocol=protocol) for number in range(turns)]
    return [*calls, say("done", protocol=protocol)]


def refuse(status, message):
    body = json.dumps({"error": {"message": message}}).encode()
    return [b"HTTP/1.1 %d Refused\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)]


def _stream(protocol, events, pause):
    frames = [_frame(event) for event in _with_every_field(protocol, events)]
    if not pause:
        return [b"".join([_STREAM_HEAD, *frames, b"0\r\n\r\n"])]
    return [_STREAM_HEAD, *(step for frame in frames for step in (pause, frame)), b"0\r\n\r\n"]


def _frame(event):
    data = wire.encode([event])
    if isinstance(event, dict) and "type" in event:
        data = f"event: {event['type']}\n".encode() + data
    return b"%x\r\n%b\r\n" % (len(data), data)


def _with_every_field(protocol, events):
    """The peers insist on fields that flue does not need."""
    if protocol == "openai-chat":
        events[0]["choices"][0]["delta"]["role"] = "assistant"
        events[-2]["usage"]["total_tokens"] = _TOTAL_TOKENS
        return [_CHUNK_FIELDS | event if isinstance(event, dict) else event for event in events]
    if protocol == "anthropic":
        events[0]["message"] |= _MESSAGE_FIELDS | {"id": f"msg_{uuid.uuid4().hex}"}
    if protocol == "openai-responses":
        events[0]["response"] |= _RESPONSE_FIELDS
        events[-1]["response"] |= _RESPONSE_FIELDS
        events[-1]["response"]["usage"]["total_tokens"] = _TOTAL_TOKENS
        for event in events:
            if event["type"] == "response.output_item.added":
                event["item"] = {"content": [], "arguments": ""} | event["item"]
    return events


class Model:
    def __init__(self, tls=None):
        self.answer = None
        """A function from the body of a request to the reply."""
        self.unserved = deque()
        self.last_request = b""
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True).start()

    def always(self, reply):
        self.answer = lambda _: reply

    def script(self, replies, aside=None):
        """Give the replies in turn. `aside` answers any request that offers no tools, such as one for a title."""
        self.unserved = deque(replies)

        def answer(body):
            if aside and not re.search(rb'"tools": ?\[\{', body):
                return aside
            self.last_request = body
            return self.unserved.popleft() if self.unserved else refuse(400, "the script has ended")

        self.answer = answer

    async def _serve(self):
        server = await asyncio.start_server(self._converse, sock=self._listener, ssl=self._tls, backlog=1024)
        await server.serve_forever()

    async def _converse(self, reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, EOFError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                body = await reader.readexactly(int(length[1])) if length else b""
                for step in self.answer(body) if body else [b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"]:
                    if isinstance(step, bytes):
                        writer.write(step)
                    else:
                        await asyncio.sleep(step)
        writer.close()

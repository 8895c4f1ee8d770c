"""The model of the benchmark, as a process that prints its URL. The model id says what it does:

say        a short reply
stream-N   a reply of N deltas
loop-N     N turns that each call the tool `add`, then a reply
"""

import functools
import re

from tests.support import wire
from tests.support.model import Reply, ScriptedServer

_HEAD = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}


def reply(protocol, **turn):
    events = wire.events(protocol, **turn)
    if protocol == "openai-chat":  # the peers insist on fields that flue does not need
        events[0]["choices"][0]["delta"]["role"] = "assistant"
        events[-2]["usage"]["total_tokens"] = sum(events[-2]["usage"].values())
        events = [_HEAD | event if isinstance(event, dict) else event for event in events]
    return Reply([wire.encode([event]) for event in events])


@functools.cache
def stream(protocol, size):
    return reply(protocol, pieces=["word\n" if number % 12 == 11 else "word " for number in range(size)])


def is_result(item):
    first = (item.get("parts") or item.get("content") or [""])[0]
    in_blocks = isinstance(first, dict) and ("functionResponse" in first or first.get("type") == "tool_result")
    return in_blocks or item.get("role") == "tool" or item.get("type") == "function_call_output"


class Workloads(ScriptedServer):
    def answer(self, request, handler):
        protocol = wire.protocol_of(request)
        kind, size = re.search(r"(say|stream|loop)-?(\d*)", request.get("model") or handler.path).groups()
        if kind == "stream":
            return stream(protocol, int(size))
        if kind == "loop" and (done := sum(map(is_result, wire.history(request)))) < int(size):
            return reply(protocol, calls=[("add", {"a": done, "b": 1})])
        return reply(protocol, pieces=["done"])


if __name__ == "__main__":
    server = Workloads()
    print(server.url, flush=True)
    server.serve_forever()

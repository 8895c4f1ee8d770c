"""Real traffic. FLUE_RECORDINGS names a folder with PROTOCOL/NAME.sse, NAME.expected.json and NAME.error.json.

FLUE_RECORDINGS_SERVER_TOOLS names a folder of streams with the vendors' own tools, as NUMBER-PROTOCOL.sse and
NUMBER-PROTOCOL.expected.json.
"""

import json
import os
import random
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

from flue.interfaces.draft import Draft
from flue.messages import AssistantMessage, ProviderBlock, Reasoning, ToolResult
from flue.models.failures import ProviderError, classify
from flue.models.http.sse import EventParser
from flue.models.protocols.reading import feed
from tests.models.helpers import MODELS, body, model_named, read, stored, user
from tests.models.references import CHECKS

# These servers take their reasoning back in shapes of their own.
BEYOND_THE_SDK = ("mistral-thinking", "deepseek-reasoning-text", "openrouter-reasoning-text")


def each(pattern, variable="FLUE_RECORDINGS"):
    if not (folder := os.environ.get(variable)):
        return pytest.mark.skip(reason=f"{variable} is not set")
    files = sorted(Path(folder).glob(pattern))
    assert files, f"{variable} holds no {pattern}"
    return pytest.mark.parametrize("file", files, ids=lambda file: f"{file.parent.name}/{file.name}")


def splits(data):
    yield [data]
    if len(data) < 8_000:
        yield [data[at : at + 1] for at in range(len(data))]
    for seed in range(3):
        cuts = [0, *sorted(random.Random(seed).sample(range(len(data)), len(data) // (20 * 8**seed))), len(data)]
        yield [data[start:end] for start, end in pairwise(cuts)]


def arguments(call):
    try:
        return call.parse()
    except ValueError:
        return call.arguments


def outcome(protocol, pieces):
    try:
        read(protocol, pieces, draft := Draft())
    except ProviderError:
        draft.stop = "error"
    message = AssistantMessage(draft.parts())
    tokens = draft.tokens
    return {
        "text": message.text,
        "reasoning": "".join(part.text for part in message.parts if isinstance(part, Reasoning)),
        "tool_calls": [{"name": call.name, "arguments": arguments(call)} for call in message.calls],
        "usage": None if draft.stop == "error" else {"input": tokens.input, "output": tokens.output},
        "stop": "tool_calls" if draft.stop == "end" and message.calls else draft.stop,
    }


@each("*/*.sse")
def test_a_stream_gives_its_expected_values_however_it_is_split(file):
    expected = json.loads(file.with_suffix(".expected.json").read_bytes())
    del expected["model"]
    for pieces in splits(file.read_bytes()):
        assert outcome(file.parent.name, pieces) == expected


@each("*/*.sse")
def test_a_recorded_turn_makes_a_valid_request_in_every_protocol(file):
    protocol = file.parent.name
    with suppress(ProviderError):
        read(protocol, [file.read_bytes()], draft := Draft())
    turn = stored(MODELS[protocol], draft)
    turns = [turn] if turn.text.strip() or turn.calls else []  # a blank turn never enters the history
    history = user("hi"), *turns, *(ToolResult(call.id, call.name, "ok") for call in turn.calls), user("more")
    for target, check in CHECKS.items():
        if target != protocol or not file.stem.startswith(BEYOND_THE_SDK):
            check(body(target, *history))


@each("*.sse", "FLUE_RECORDINGS_SERVER_TOOLS")
def test_a_stream_with_the_vendors_own_tools_gives_its_expected_values(file):
    expected = json.loads(file.with_suffix(".expected.json").read_bytes())
    draft = Draft()
    next(reader := model_named(file.stem.partition("-")[2]).read(draft))
    end = feed(reader, [*filter(None, EventParser().feed(file.read_bytes() + b"\n\n")), b""])
    message = AssistantMessage(draft.parts())
    assert message.text == expected["text"]
    assert [[call.name, call.input] for call in message.calls] == expected["calls"]
    assert [draft.tokens.input, draft.tokens.output, draft.tokens.cached] == expected["usage"]
    assert (draft.stop, end.resume is not None) == ("end", expected["stop"] == "pause_turn")
    assert any(isinstance(part, ProviderBlock) for part in message.parts)


KINDS = {"overflow": "overflow", "429": "rate_limit"}
WAITS = {"azure-429-retry-after": 1, "429-per-minute-quota": 48}


@each("*/*.error.json")
def test_an_error_is_of_the_right_kind(file):
    name, recorded = file.name.partition(".")[0], json.loads(file.read_bytes())
    error = classify(recorded["status"], recorded["headers"], recorded["body"])
    assert error.kind == next((kind for word, kind in KINDS.items() if word in name), "fatal")
    assert error.retry_after == WAITS.get(name)
    assert ("Check the provider's key" in error.message) == ("key" in name or "401" in name)
    assert "{" not in error.message

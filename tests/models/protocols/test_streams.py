"""The readers and the draft. For a longer fuzz, set FLUE_TEST_FUZZ to a number of examples."""

import json
import math
import os
from contextlib import suppress
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flue._util.text import to_json
from flue.events import Answered
from flue.interfaces.draft import Draft
from flue.messages import Text, Tokens, ToolCall, ToolResult
from flue.models.catalog.prices import Rate, cost_of
from flue.models.failures import ProviderError
from tests.models.helpers import MODELS, body, read, read_events, stored, user
from tests.support import wire
from tests.support.model import chunk

words = st.text(min_size=1, max_size=8)


@given(st.data(), st.lists(st.lists(words, min_size=1, max_size=4), min_size=1, max_size=4), st.booleans())
def test_interleaved_calls_are_merged_in_order(data, calls, repeat_head):
    draft, left = Draft(), {index: list(pieces) for index, pieces in enumerate(calls)}
    for index in left:
        draft.call(index, f"id{index}", "look")
    while left:
        index = data.draw(st.sampled_from(sorted(left)))
        head = (f"id{index}", "look") if repeat_head else (None, None)
        draft.call(index, *head, left[index].pop(0))
        left = {index: pieces for index, pieces in left.items() if pieces}
    assert draft.parts() == tuple(ToolCall(f"id{index}", "look", "".join(pieces)) for index, pieces in enumerate(calls))


@given(st.lists(st.tuples(st.booleans(), words)))
def test_neighbours_of_one_kind_join_without_loss(fragments):
    draft = Draft()
    for is_text, piece in fragments:
        (draft.text if is_text else draft.reasoning)(piece)
    parts = draft.parts()
    assert [(isinstance(part, Text), letter) for part in parts for letter in part.text] == [
        (is_text, letter) for is_text, piece in fragments for letter in piece
    ]
    assert all(type(one) is not type(two) for one, two in pairwise(parts))


@given(st.sampled_from(wire.PROTOCOLS), st.lists(words, max_size=4), st.lists(words, max_size=3), st.integers(1, 300))
def test_any_turn_survives_the_wire(protocol, pieces, places, size):
    data = wire.encode(wire.events(protocol, pieces, [("look", {"at": place}) for place in places], "Hm."))
    draft = read(protocol, [data[at : at + size] for at in range(0, len(data), size)])
    message = stored("", draft)
    assert (message.text, [call.input["at"] for call in message.calls]) == ("".join(pieces), places)
    assert (draft.stop, draft.tokens) == ("end", Tokens(wire.INPUT_TOKENS, wire.OUTPUT_TOKENS))


def calls_in(*fragments):
    parts = read_events("openai-chat", *(chunk(tool_calls=[fragment]) for fragment in fragments), "[DONE]").parts()
    return [(part.name, part.arguments) for part in parts]


def test_calls_with_neither_id_nor_index_are_told_apart():
    whole, start, end = ({"function": {"name": "a", "arguments": text}} for text in ("{}", '{"x": {}', "}"))
    assert calls_in(whole, start, end) == [("a", "{}"), ("a", '{"x": {}}')]


def test_a_name_repeated_after_the_last_argument_starts_no_second_call():
    first = {"index": 0, "id": "1", "function": {"name": "a", "arguments": "{}"}}
    assert calls_in(first, {"index": 0, "function": {"name": "a", "arguments": ""}}) == [("a", "{}")]


def test_arguments_may_come_as_an_object():
    assert calls_in({"id": "7", "function": {"name": "a", "arguments": {"x": 1}}}) == [("a", '{"x":1}')]


def test_an_id_may_come_as_a_number():
    assert calls_in({"id": 7, "function": {"name": "a", "arguments": "{}"}}) == [("a", "{}")]


def test_a_surrogate_pair_split_between_events_is_joined():
    assert read_events("openai-chat", chunk(content="\ud83d"), chunk(content="\ude00"), "[DONE]").parts() == (
        Text("😀"),
    )


def test_reasoning_that_is_counted_only_in_the_total_is_output():
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}
    assert read_events("openai-chat", {"x_groq": {"usage": usage}}, "[DONE]").tokens == Tokens(10, 40)


@pytest.mark.parametrize("count", [-1, 1e308, 2**70])
def test_an_impossible_token_count_is_unknown_usage(count):
    usage = {"prompt_tokens": count, "completion_tokens": 2}
    assert read_events("openai-chat", {"usage": usage}, "[DONE]").tokens == Tokens()


def test_encrypted_reasoning_that_comes_only_at_the_end_is_kept():
    events = wire.events("openai-responses", ["Yes."], thought="Hm.")
    for event in events[:-1]:
        event.get("item", {}).pop("encrypted_content", None)
    assert read_events("openai-responses", *events).parts()[0].vendor["encrypted_content"] == "c2lnbmVk"


def test_arguments_that_come_only_in_the_last_event_are_read():
    events = wire.events("openai-responses", calls=[("look", {"at": "sky"})])
    [call] = read_events("openai-responses", *events[:2], events[-1]).parts()
    assert call.input == {"at": "sky"}


def test_an_item_whose_call_id_changes_is_one_call():
    events = wire.events("openai-responses", calls=[("look", {"at": "sky"})])
    events[-2]["item"]["call_id"] = "changed"
    assert [call.input for call in read_events("openai-responses", *events).parts()] == [{"at": "sky"}]


def test_a_response_that_comes_whole_in_its_last_event_is_read():
    last = wire.events("openai-responses", ["Yes."], [("look", {"at": "sky"})])[-1]
    message = stored("", read_events("openai-responses", last))
    assert (message.text, message.calls[0].input) == ("Yes.", {"at": "sky"})


def stopped(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}


def incomplete(reason):
    return {"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}}


@pytest.mark.parametrize(
    ("protocol", "event", "ending"),
    [
        ("openai-chat", chunk("content_filter"), "refused"),
        ("openai-chat", chunk("insufficient_system_resource"), "transient"),
        ("anthropic", stopped("refusal"), "refusal"),
        ("anthropic", stopped("model_context_window_exceeded"), "overflow"),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, "transient"),
        ("openai-responses", incomplete("content_filter"), "refused"),
        ("openai-responses", incomplete("steered"), "fatal"),
        ("openai-responses", {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}, "rate_limit"),
        ("openai-responses", {"type": "error", "error": {"code": "insufficient_quota"}}, "fatal"),
        ("openai-responses", {"type": "response.failed", "response": {"error": {"code": "server_error"}}}, "transient"),
        ("openai-responses", {"type": "response.failed"}, "transient"),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, "refused"),
        ("gemini", {"candidates": [{"finishReason": "IMAGE_SAFETY"}]}, "refused"),
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "transient"),
        ("gemini", {"candidates": [{"finishReason": "MISSING_THOUGHT_SIGNATURE"}]}, "reasoning"),
        ("gemini", {"error": {"code": 503, "message": "Overloaded"}}, "transient"),
    ],
)
def test_a_turn_that_ends_badly_never_passes_as_complete(protocol, event, ending):
    try:
        found = read_events(protocol, event).stop
    except ProviderError as error:
        found = error.kind
    assert found == ending


FIELDS = """arguments content cost data delta encrypted_content error extra_content finishReason format function
id index input item message name output parts reasoning reasoning_details signature summary text thinking tool_calls
type usage citation content_block executableCode groundingMetadata stop_details stop_reason"""
scalars = st.sampled_from([None, True, 0, -1, 1.5, 2**70, 1e308, "", " ", "x", "\ud800", "reasoning.text", "message"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=3),
    max_leaves=5,
)


def places_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places_in(inner)


@settings(max_examples=int(os.environ.get("FLUE_TEST_FUZZ", 100)))
@given(st.sampled_from(wire.PROTOCOLS), st.data())
def test_a_damaged_stream_gives_a_provider_error_or_a_usable_turn(protocol, data):
    events = json.loads(json.dumps(wire.events(protocol, ["a", "b"], [("look", {"at": "sky"})] * 2, "Hm.")))
    for _ in range(data.draw(st.integers(1, 3))):
        places = list(places_in(events))
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        if isinstance(holder, dict) and data.draw(st.booleans()):
            key = data.draw(st.sampled_from(FIELDS.split()))
        holder[key] = json.loads(json.dumps(data.draw(values)))
    with suppress(ProviderError):
        draft = read(protocol, [b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)])
        turn = stored(MODELS[protocol], draft)
        msgspec.json.decode(to_json(Answered(turn, draft.stop, draft.tokens, 0.0)), type=Answered)
        assert 0 <= cost_of(draft.tokens, [Rate(1, 1)]) < math.inf
        body(protocol, user("a"), turn, *(ToolResult(call.id, call.name, "ok") for call in turn.calls), user("b"))

"""A turn is complete only if its stop reason is known to be good."""

import pytest

from flue.interfaces.draft import Draft
from flue.messages import Tokens
from flue.models.failures import ProviderError
from tests.models.helpers import read, read_events
from tests.support import wire
from tests.support.model import Reply, chunk, refuse, say

each_protocol = pytest.mark.parametrize("protocol", wire.PROTOCOLS)


def ending_with(protocol, reason):
    events = wire.events(protocol, ["The steps are: 1. Open the"])
    if protocol == "openai-chat":
        events[-3] = chunk(reason)
    elif protocol == "anthropic":
        events[-2]["delta"] = {"stop_reason": reason}
    elif protocol == "gemini":
        events[-1]["candidates"][0]["finishReason"] = reason
    else:
        events[-1]["response"]["status"] = reason
    return events


def failure_of(protocol, *events):
    with pytest.raises(ProviderError) as raised:
        read_events(protocol, *events)
    return raised.value


@each_protocol
@pytest.mark.parametrize("reason", ["stop", "STOP", "end_turn", "eos", "eos_token", "COMPLETE", "FinishReason.STOP"])
def test_the_spellings_of_a_normal_end_pass(protocol, reason):
    assert read_events(protocol, *ending_with(protocol, reason)).stop == "end"


@each_protocol
@pytest.mark.parametrize(
    "reason",
    ["sensitive", "SAFETY", "RECITATION", "content_filter", "ESCALATION", "MODEL_ARMOR", "PUP_LIMITED_DISABLED"],
)
def test_a_filters_reason_is_a_refusal_that_names_it(protocol, reason):
    failure = failure_of(protocol, *ending_with(protocol, reason))
    assert (failure.kind, failure.type) == ("refused", "refused")
    assert reason in failure.message


@each_protocol
def test_an_unknown_reason_fails_the_run_by_name_without_a_retry(project, model, speak, protocol):
    speak(protocol)
    model.script(Reply(ending_with(protocol, "cosmic_ray")))
    assert "cosmic_ray" in project.run().error("provider_error")
    assert len(model.requests) == 1


@each_protocol
def test_a_filtered_turn_is_still_billed(protocol):
    with pytest.raises(ProviderError):
        read(protocol, [wire.encode(ending_with(protocol, "SAFETY"))], draft := Draft())
    assert draft.tokens == Tokens(wire.INPUT_TOKENS, wire.OUTPUT_TOKENS)


def test_the_word_null_is_no_reason():
    assert read_events("openai-chat", chunk("null", content="a"), chunk("stop"), "[DONE]").stop == "end"


def test_a_later_normal_end_does_not_undo_a_cut():
    assert read_events("openai-chat", chunk("length", content="a"), chunk("stop"), "[DONE]").stop == "length"


def test_a_vendors_reason_counts_behind_a_gateways_stop():
    last = {"choices": [{"finish_reason": "stop", "native_finish_reason": "RECITATION"}]}
    assert failure_of("openai-chat", last, "[DONE]").kind == "refused"


def test_a_call_that_a_gateway_cut_off_is_not_run():
    head = chunk(tool_calls=[{"index": 0, "id": "a", "function": {"name": "purge", "arguments": ""}}])
    assert failure_of("openai-chat", head, "[DONE]").kind == "transient"


AZURE_FILTER = {"hate": {"filtered": False}, "violence": {"filtered": True}}
MISALIGNMENT = {
    "code": "misalignment_policy_violation",
    "message": "Blocked",
    "misalignment": {"detailed_explanation": "violence"},
}


@pytest.mark.parametrize(
    ("protocol", "event"),
    [
        ("openai-chat", {"choices": [{"finish_reason": "content_filter", "content_filter_results": AZURE_FILTER}]}),
        ("anthropic", {"delta": {"stop_reason": "refusal", "stop_details": {"explanation": "violence"}}}),
        ("openai-responses", {"type": "response.failed", "response": {"error": MISALIGNMENT}}),
        ("gemini", {"candidates": [{"finishReason": "SAFETY", "finishMessage": "violence"}]}),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER", "blockReasonMessage": "violence"}}),
    ],
)
def test_a_refusal_carries_the_vendors_explanation(protocol, event):
    failure = failure_of(protocol, event)
    assert failure.kind == "refused"
    assert failure.message.endswith(": violence")


@pytest.mark.parametrize("code", ["cyber_policy", "bio_policy", "misalignment_policy_violation", "content_filter"])
def test_a_safety_stop_gets_neither_a_retry_nor_a_fallback(project, model, speak, code):
    speak("openai-chat", "fallbacks=['openai-compatible/other']")
    model.script(refuse(400, "This was flagged.", code, x_should_retry="true"), say("done"))
    assert "This was flagged" in project.run().error("refused")
    assert len(model.requests) == 1

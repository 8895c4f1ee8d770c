"""Requests keep the provider's cache of what came before."""

import json

import pytest

from flue.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from tests.models.helpers import body, full_history, user
from tests.models.references import CHECKS
from tests.support import wire

STATUS = UserMessage((Text("3 left"),), status="recorded")


def marked(items):
    return [index for index, item in enumerate(items) if "cache_control" in json.dumps(item)]


def test_anthropic_gets_a_mark_after_each_shared_prefix():
    sent = body("anthropic")
    marks = [sent["tools"][-1]["cache_control"], sent["system"][-1]["cache_control"], sent["cache_control"]]
    assert marks == [{"type": "ephemeral"}] * 3


def test_claude_behind_openrouter_gets_marks_on_parts():
    messages = body("openrouter/anthropic/claude-haiku-4.5", *full_history("gemini"))["messages"]
    assert marked(messages) == [0, len(messages) - 1]


def test_other_models_behind_openrouter_get_no_marks():
    assert "cache_control" not in json.dumps(body("openrouter/openai/gpt-5.5"))


@pytest.mark.parametrize("name", ["openai/gpt-5.5", "mistral/mistral-large-latest", "xai/grok-4.7"])
def test_the_cache_key_goes_to_the_vendors_that_route_by_it(name):
    assert body(name)["prompt_cache_key"] == "inst_1"


@pytest.mark.parametrize("name", ["openai/gpt-5.6-sol", "openai/gpt-6.2-sol", "openai/gpt-6.3-astra"])
def test_new_gpt_models_get_the_instructions_as_a_marked_message(name):
    sent = body(name)
    CHECKS["openai-responses"](sent)
    part = {"type": "input_text", "text": "Be brief.", "prompt_cache_breakpoint": {"mode": "explicit"}}
    assert sent["input"][0] == {"type": "message", "role": "developer", "content": [part]}
    assert "instructions" not in sent


@pytest.mark.parametrize(("calls", "marks"), [(3, []), (10, [0])])
def test_the_previous_request_is_marked_once_it_is_beyond_anthropics_lookback(calls, marks):
    turn = AssistantMessage(tuple(ToolCall(f"call_{number}", "look", "{}") for number in range(calls)))
    sent = body("anthropic", user("a"), turn, *(ToolResult(call.id, "look", "ok") for call in turn.calls))
    CHECKS["anthropic"](sent)
    assert marked(sent["messages"]) == marks


@pytest.mark.parametrize("protocol", wire.PROTOCOLS)
def test_a_status_or_a_reminder_only_adds_to_the_end(protocol):
    history = full_history(protocol)[:4]
    previous = json.dumps(wire.history(body(protocol, *history)))
    for message in (STATUS, user("Please answer."), STATUS):
        history = (*history, message)
        sent = body(protocol, *history)
        CHECKS[protocol](sent)
        assert json.dumps(wire.history(sent)).startswith(previous.rstrip("]}"))
        previous = json.dumps(wire.history(sent))

"""A server that refuses an optional field or form gets the request again without it."""

import json

import pytest

from tests.support import wire
from tests.support.model import refuse, say


def two_turns(model, protocol, objects_to, complaint, status=400):
    """A call and a reply, from a server that refuses each request whose JSON holds `objects_to`."""
    turns = iter([wire.reply(protocol, calls=[("note", {"text": "a"})]), wire.reply(protocol, ["done"])])
    model.script(lambda request: refuse(status, complaint) if objects_to in json.dumps(request) else next(turns))


CASES = [
    ("openai-chat", "", "stream_options", 'unknown field "stream_options"'),
    ("openai-chat", "max_tokens=50", '"max_tokens"', "Use 'max_completion_tokens' instead of 'max_tokens'."),
    ("openai-chat", "", '"content": null', "messages[2].content must be a string"),
    ("openai-chat", "", '"content": null', "messages.2: text content blocks must be non-empty"),
    ("openai-chat", "thinking='low'", "reasoning_effort", '"smollm2" does not support thinking'),
    ("openai-chat", "temperature=0.2", "temperature", "'temperature' does not support 0.2 with this model."),
    ("openai-chat", "tool_choice='required'", "tool_choice", "tool_choice 'required' is incompatible with thinking"),
    ("openai-responses", "", "prompt_cache_key", "Unknown parameter: 'prompt_cache_key'."),
    ("openai-responses", "", '"include"', "Encrypted content is not supported with this model."),
    ("openai-responses", "thinking='low'", '"summary"', "You must be verified to generate reasoning summaries."),
    ("anthropic", "", '"stream": true, "max_tokens": 128000', "max_tokens: 128000 > 64000, which is the maximum"),
    ("anthropic", "", '128000, "cache_control"', "cache_control: Extra inputs are not permitted"),
    ("gemini", "thinking='low'", "thinkingLevel", "Thinking level is not supported for this model."),
]


@pytest.mark.parametrize(("protocol", "keywords", "objects_to", "complaint"), CASES)
def test_a_refused_field_costs_one_request_in_a_run(project, model, speak, protocol, keywords, objects_to, complaint):
    speak(protocol, keywords)
    two_turns(model, protocol, objects_to, complaint)
    assert project.run().reply == "done"
    assert len(model.requests) == 3


def test_a_claude_under_an_alias_gets_adaptive_thinking_once_it_refuses_a_budget(project, model, speak):
    speak("anthropic", "'anthropic/our-alias', thinking='high'")
    two_turns(model, "anthropic", "budget_tokens", '"thinking.type.enabled" is not supported. Use "adaptive".')
    assert project.run().reply == "done"
    assert model.requests[-1]["output_config"] == {"effort": "high"}


def test_the_token_limit_is_renamed_but_never_dropped(project, model, speak):
    speak("openai-chat", "max_tokens=50")
    two_turns(model, "openai-chat", '"max_', "max_tokens and max_completion_tokens are unsupported")
    project.run().error("provider_error")
    assert all(50 in request.values() for request in model.requests)


def test_a_refused_pattern_leaves_the_schema_but_is_still_checked(project, model):
    project.agent("""
        import msgspec
        from typing import Annotated

        def note(text: Annotated[str, msgspec.Meta(pattern="^[0-9]+$")]) -> str:
            return "noted"

        @agent
        def keeper():
            use_tool(note)
    """)
    two_turns(model, "openai-chat", '"pattern"', "Invalid schema for function 'note': it is not a 'regex'")
    assert project.run().reply == "done"
    assert "[0-9]" in model.said("tool")[0]


def test_a_setting_that_is_left_out_is_reported(project, model, speak):
    speak("openai-chat", "thinking='low'")
    two_turns(model, "openai-chat", "reasoning_effort", "Unrecognized request argument: reasoning_effort")
    assert "refused the setting `thinking`" in project.run().stderr


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ("temperature=9", "temperature: must be at most 2"),
        ("extra={'temperature': 1}", "temperature is not supported"),
        ("", "The deployment is switched off."),
    ],
)
def test_any_other_complaint_reaches_the_user_at_once(project, model, speak, keywords, complaint):
    speak("openai-chat", keywords)
    model.script(refuse(400, complaint), say("done"))
    assert complaint.rstrip(".") in project.run().error("provider_error")
    assert len(model.requests) == 1

import itertools
import json

import pytest
from msgspec.structs import replace

from flue.messages import AssistantMessage, Reasoning, Text, ToolCall, ToolResult, ToolSpec
from tests.models.helpers import (
    IMAGE,
    body,
    full_history,
    model_named,
    request,
    turn_of,
    untidy_history,
    user,
)
from tests.models.references import CHECKS
from tests.support import wire
from tests.support.model import chunk

each_protocol = pytest.mark.parametrize("protocol", wire.PROTOCOLS)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(wire.PROTOCOLS, repeat=2)))
def test_a_history_moves_between_any_two_protocols(source, target):
    sent = body(target, *full_history(source), temperature=0.5, max_tokens=4000, thinking="high")
    CHECKS[target](sent)
    text = json.dumps(sent)
    assert text.count(IMAGE.data) == 3
    assert all(said in text for said in ("Be brief.", "Let me look.", "too dark", "Go on.", "Please.", "It is blue."))
    is_signed = source == target != "openai-chat"
    assert ("c2lnbmVk" in text, "c2Vjb25k" in text) == (is_signed, is_signed)
    assert ("I should look." in text) == (source == target != "gemini")


@each_protocol
@pytest.mark.parametrize("thinking", [None, "off", "low", "medium", "high", "max"])
def test_an_untidy_history_is_made_legal(protocol, thinking):
    sent = body(protocol, *untidy_history(), instructions=" ", thinking=thinking)
    CHECKS[protocol](sent)
    assert "unsigned" not in json.dumps(sent)


@each_protocol
def test_the_reference_refuses_a_field_that_the_vendor_does_not_have(protocol):
    sent = body(protocol, *full_history(protocol))
    wire.history(sent)[0]["colour"] = "red"
    with pytest.raises((AssertionError, ValueError), match="colour"):
        CHECKS[protocol](sent)


@each_protocol
def test_a_request_is_the_same_whether_it_is_built_step_by_step_or_in_a_later_process(protocol):
    history, model = full_history(protocol), model_named(protocol)
    for length in (1, 4, 5, 6, 8, 1, 8):
        for binding in (history[1].binding, history[1].binding, "changed", history[1].binding):
            assert body(model, *history[:length], binding=binding) == body(protocol, *history[:length], binding=binding)


@each_protocol
def test_each_message_is_converted_once(protocol, monkeypatch):
    history, model, converted = full_history(protocol), model_named(protocol), []
    write_turn = model.write_turn
    monkeypatch.setattr(model, "write_turn", lambda turn, own: converted.append(turn) or write_turn(turn, own))
    for length in (1, 6, 6, 8):
        model.write(request(*history[:length]))
    assert converted == [history[1], history[6]]


@pytest.mark.parametrize(
    ("protocol", "name", "survives"),
    [
        ("anthropic", "anthropic/claude-opus-5-5", False),
        ("anthropic", "anthropic/claude-fable-5-1", False),
        ("anthropic", "anthropic/a-gateways-alias", False),
        ("anthropic", "anthropic/claude-haiku-4-5-20251001", True),
        ("openai-responses", "openai/gpt-6.2-sol", True),
        ("gemini", "google/gemini-3.8-flash", True),
    ],
)
def test_a_signature_outlives_a_changed_render_or_a_compaction_only_where_it_is_not_bound(protocol, name, survives):
    history = full_history(protocol, name)
    compacted = [replace(item, binding="") if isinstance(item, AssistantMessage) else item for item in history]
    assert "c2lnbmVk" in json.dumps(body(name, *history))
    for sent in (body(name, *history, binding="changed"), body(name, *compacted), body(name, *compacted, binding="")):
        assert ("c2lnbmVk" in json.dumps(sent)) == survives
    assert "c2lnbmVk" not in json.dumps(body(f"{name}-other", *history))


def adaptive(effort):
    return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}


def gemini(**config):
    return {"generationConfig": {"temperature": 0.5, "thinkingConfig": config}}


WARM = {"temperature": 0.5}


@pytest.mark.parametrize(
    ("name", "level", "fields"),
    [
        ("anthropic/claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic/claude-sonnet-4-20250514", "max", {"thinking": {"type": "enabled", "budget_tokens": 24000}}),
        ("anthropic/claude-sonnet-4-6", "max", adaptive("max")),
        ("anthropic/claude-sonnet-4-6", "off", {"thinking": {"type": "disabled"}} | WARM),
        ("anthropic/claude-opus-4-7", None, {}),
        ("anthropic/claude-opus-5-6", "off", adaptive("low")),
        ("anthropic/claude-fable-5", "off", adaptive("low")),
        ("openai/gpt-4o", "high", WARM),
        ("openai/o3", "off", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openai/codex-mini-latest", "off", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openai/gpt-5", "off", {"reasoning": {"effort": "minimal", "summary": "auto"}}),
        ("openai/gpt-5.1", "off", {"reasoning": {"effort": "none"}} | WARM),
        ("openai/gpt-5.1", "max", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("openai/gpt-5.5", "max", {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        ("openai/gpt-5.5", None, {}),
        ("openai/gpt-5.5-pro", "off", {"reasoning": {"effort": "medium", "summary": "auto"}}),
        ("openai/gpt-6.2-sol", "off", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("azure/gpt-6-luna", "max", {"reasoning": {"effort": "max", "summary": "auto"}}),
        ("google/gemini-2.5-flash", "off", gemini(includeThoughts=False, thinkingBudget=0)),
        ("google/gemini-2.5-pro", "off", gemini(includeThoughts=False, thinkingBudget=128)),
        ("google/gemini-flash-latest", "max", gemini(includeThoughts=True, thinkingLevel="HIGH")),
        ("groq/openai/gpt-oss-120b", "low", {"reasoning_effort": "low"} | WARM),
        ("groq/openai/gpt-oss-120b", "off", {"reasoning_effort": "low"} | WARM),
        ("openrouter/openai/gpt-5", "off", {"reasoning": {"effort": "minimal"}}),
        ("openrouter/google/gemini-2.5-pro", "off", {"reasoning": {"effort": "low"}} | WARM),
        ("openrouter/anthropic/claude-opus-5.5", "off", {"reasoning": {"effort": "low"}}),
        ("openrouter/x-ai/grok-4.7", "medium", {"reasoning": {"effort": "medium"}} | WARM),
        ("openai-compatible/claude-opus-4-7", None, {}),
        ("openai-compatible/claude-haiku-4-5", None, WARM),
        ("openrouter/anthropic/claude-haiku-4.5", "low", {"reasoning": {"effort": "low"}}),
        ("openai-compatible/gpt-5.5", "low", {"reasoning_effort": "low"}),
        ("openai-compatible/gpt-5.5", "off", {"reasoning_effort": "none"} | WARM),
        ("openrouter/openai/o3", None, {}),
        ("azure/gpt-4.1", None, WARM),
        ("deepseek/deepseek-flash", "off", {"thinking": {"type": "disabled"}} | WARM),
        ("openai/gpt-5.3-chat-latest", None, {}),
        ("openai/gpt-5.3-chat-latest", "off", {"reasoning": {"effort": "medium", "summary": "auto"}}),
        ("google/gemma-4-31b-it", "low", gemini(includeThoughts=True, thinkingLevel="MINIMAL")),
        ("google/gemma-4-31b-it", "medium", gemini(includeThoughts=True, thinkingLevel="HIGH")),
        ("xai/grok-4.7", "off", {"reasoning": {"effort": "low", "summary": "auto"}} | WARM),
        ("xai/grok-4.3", "off", {"reasoning": {"effort": "none"}} | WARM),
        ("mistral/mistral-large-latest", "off", {"reasoning_effort": "low"} | WARM),
        ("mistral/mistral-small-latest", "low", {"reasoning_effort": "high"} | WARM),
        ("groq/qwen/qwen3.6-27b", "low", {"reasoning_effort": "default"} | WARM),
        ("groq/qwen/qwen3.6-27b", "off", {"reasoning_effort": "none"} | WARM),
        ("together/some/model", "low", {"reasoning": {"enabled": True}} | WARM),
        ("vllm/qwen3", "off", {"chat_template_kwargs": {"enable_thinking": False}} | WARM),
    ],
)
def test_each_model_gets_its_settings_in_the_form_that_it_takes(name, level, fields):
    sent = body(name, thinking=level, temperature=0.5)
    plain = body(name).keys() - {"generationConfig"}
    assert {field: sent[field] for field in sent.keys() - plain} == fields


@pytest.mark.parametrize(
    ("id", "limit"),
    [
        ("claude-haiku-4-5", 64000),
        ("claude-sonnet-4-6", 128000),
        ("us.anthropic.claude-opus-5-6", 128000),
        ("glm", 16384),
    ],
)
def test_anthropic_gets_the_models_own_output_limit(id, limit):
    assert body(f"anthropic/{id}")["max_tokens"] == limit


def test_a_thinking_budget_stays_below_max_tokens():
    name = "anthropic/claude-haiku-4-5"
    assert body(name, thinking="max", max_tokens=1100)["thinking"]["budget_tokens"] == 1024
    assert "thinking" not in body(name, thinking="max", max_tokens=1024)


def test_a_tool_loop_that_opened_without_thinking_is_finished_without():
    name = "anthropic/claude-haiku-4-5"
    own, foreign = full_history("anthropic", name), full_history("gemini")
    assert "thinking" in body(name, *own[:4], thinking="low")
    assert "thinking" not in body(name, *foreign[:4], thinking="low")
    assert "thinking" in body(name, *foreign, thinking="low")


@pytest.mark.parametrize("name", ["mistral/mistral-large-latest", "vllm/mistralai/Devstral-Small"])
def test_mistral_gets_nine_character_ids(name):
    messages = body(name, *full_history("anthropic"))["messages"]
    ids = [item["tool_call_id"] for item in messages if item["role"] == "tool"]
    assert ids == [call["id"] for call in messages[2]["tool_calls"]]
    assert len(set(ids)) == 2 and all(len(id) == 9 and id.isalnum() for id in ids)


@pytest.mark.parametrize("name", ["mistral/mistral-large-latest", "vllm/mistralai/Devstral-Small", "ollama/gemma3"])
def test_roles_alternate_for_the_models_that_demand_it(name):
    messages = body(name, *full_history("anthropic"))["messages"]
    assert {one["role"] for one, two in itertools.pairwise(messages[1:]) if two["role"] == "user"} == {"assistant"}


def test_deepseek_gets_reasoning_content_on_every_turn():
    messages = body("deepseek/deepseek-flash", *full_history("gemini"))["messages"]
    assert [item["reasoning_content"] for item in messages if item["role"] == "assistant"] == ["", ""]


def test_openrouter_gets_its_reasoning_details_back_only_as_signed_wholes():
    name, kind = "openrouter/anthropic/claude-opus-5.5", {"type": "reasoning.text", "format": "anthropic-claude-v1"}
    pieces = [chunk(reasoning=text, reasoning_details=[kind | {"text": text}]) for text in ("Let me ", "see.")]
    signature, end = chunk(reasoning_details=[kind | {"signature": "abc"}]), [chunk(content="Yes."), "[DONE]"]

    def replayed(events, **options):
        return body(name, user("a"), turn_of(name, events), user("b"), **options)["messages"][2]

    plain = {"role": "assistant", "content": "Yes."}
    details = [kind | {"text": "Let me see.", "signature": "abc"}]
    assert replayed([*pieces, signature, *end]) == plain | {"reasoning_details": details}
    assert replayed([*pieces, *end]) == replayed([*pieces, signature, *end], binding="changed") == plain


def test_gemini_through_chat_completions_gets_its_signature_back():
    extra = {"google": {"thought_signature": "abc"}}
    call = {"id": "a", "function": {"name": "look", "arguments": "{}"}, "extra_content": extra}
    turn = turn_of("openai-chat", [chunk(tool_calls=[call]), "[DONE]"])
    sent = body("openai-chat", user("a"), turn, ToolResult("a", "look", "ok"))
    assert sent["messages"][2]["tool_calls"][0]["extra_content"] == extra


def test_responses_never_gets_a_bare_or_a_trailing_reasoning_item():
    item = {"type": "reasoning", "id": "rs_1", "summary": []}
    bare, sealed = Reasoning("", item), Reasoning("", item | {"encrypted_content": "abc"})
    text = Text("Yes.", {"id": "msg_1", "phase": "final_answer"})

    def replayed(*parts):
        return body("openai/gpt-5.5", user("a"), AssistantMessage(parts, "openai/gpt-5.5"), user("b"))["input"][1:-1]

    assert replayed(bare, text) == [
        {"type": "message", "role": "assistant", "phase": "final_answer", "content": "Yes."}
    ]
    assert [item["id"] for item in replayed(sealed, text, sealed, Text(" "))] == ["rs_1", "msg_1"]


def test_gemini_signatures_stay_on_their_parts():
    own = body("gemini", *full_history("gemini"))["contents"]
    assert [part.get("thoughtSignature") for part in own[1]["parts"]] == [None, "c2lnbmVk", None]
    assert own[4]["parts"] == [{"text": "It is blue."}, {"text": "", "thoughtSignature": "c2Vjb25k"}]


def test_another_models_calls_get_geminis_placeholder_signature():
    foreign = body("gemini", *full_history("anthropic"))["contents"]
    assert foreign[1]["parts"][1]["thoughtSignature"] == "skip_thought_signature_validator"


def test_gemini_2_gets_no_call_ids():
    sent = body("google/gemini-2.5-pro", *full_history("anthropic"))
    CHECKS["gemini"](sent)
    assert all(part["functionResponse"].keys() == {"name", "response"} for part in sent["contents"][2]["parts"])


def test_gemini_2_gets_a_tools_images_in_a_turn_of_their_own():
    said = body("google/gemini-2.5-pro", *full_history("anthropic"))["contents"][3]
    assert sum("inlineData" in part for part in said["parts"]) == 2


def sent_schema(schema):
    return body("openai-chat", tools=[ToolSpec("it", "", schema)])["tools"][0]["function"]["parameters"]


def test_every_alternative_at_a_schemas_root_can_still_be_chosen():
    read = {"properties": {"action": {"const": "read"}, "path": {}}, "required": ["action", "path"]}
    purge = {"properties": {"action": {"const": "purge"}}, "required": ["action"]}
    sent = sent_schema({"oneOf": [read, {"$ref": "#/$defs/purge"}], "$defs": {"purge": purge}})
    assert sent["properties"] == {"action": {"anyOf": [{"const": "read"}, {"const": "purge"}]}, "path": {}}
    assert (sent["required"], sent_schema({"allOf": [read, purge]})["required"]) == (["action"], ["action", "path"])


def test_every_array_is_sent_with_a_schema_for_its_items():
    bare, pair = {"type": ["array", "null"], "default": {"type": "array"}}, [{"type": "string"}, {"type": "array"}]
    sent = sent_schema({"properties": {"items": bare, "pair": {"type": "array", "items": pair}}})["properties"]
    assert sent["items"] == bare | {"items": {}}
    assert sent["pair"] == {"type": "array", "items": {}, "prefixItems": [pair[0], pair[1] | {"items": {}}]}


def test_commentary_before_a_final_answer_is_replayed_but_is_no_part_of_the_reply():
    items = [
        {"type": "message", "id": phase, "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in (("commentary", "Let me see."), ("final_answer", "42"))
    ]
    turn = turn_of("openai-responses", [{"type": "response.completed", "response": {"output": items}}])
    assert (turn.text, len(body("openai-responses", user("hi"), turn)["input"])) == ("42", 3)


def test_schemas_are_rewritten_only_where_a_vendor_would_refuse_them():
    either = ToolSpec("either", "", {"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]})
    assert body("anthropic", tools=[either])["tools"][0]["input_schema"] == {
        "type": "object",
        "properties": {"a": {}, "b": {}},
    }
    fixed = ToolSpec("fixed", "", {"type": "object", "properties": {"const": {"const": 1, "default": {"const": 2}}}})
    [declared] = body("gemini", tools=[fixed])["tools"][0]["functionDeclarations"]
    assert declared["parametersJsonSchema"]["properties"] == {"const": {"enum": [1], "default": {"const": 2}}}
    assert body("openai-responses")["tools"][0]["strict"] is False


@each_protocol
def test_arguments_with_broken_unicode_are_sent_as_valid_text(protocol):
    turn = AssistantMessage((ToolCall("a", "look", '{"at": "\\ud83d"}'),))
    sent = body(protocol, user("a"), turn, ToolResult("a", "look", "ok"))
    assert "\ufffd" in json.dumps(sent, ensure_ascii=False)

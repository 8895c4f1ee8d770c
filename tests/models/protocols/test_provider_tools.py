"""Tools that the vendor runs, and turns that it pauses."""

import json

import pytest

from tests.models.helpers import MODELS, body, turn_of, user
from tests.models.references import CHECKS
from tests.support import wire
from tests.support.model import Reply

# It has the name of one of the agent's own tools.
SERVER_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "note", "input": {"query": "tides"}}
SEARCH_ITEM = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "tides"},
}
CODE_PART = {"executableCode": {"language": "PYTHON", "code": "print('tides')"}, "thoughtSignature": "c2ln"}
BLOCKS = {"anthropic": SERVER_CALL, "openai-responses": SEARCH_ITEM, "gemini": CODE_PART}


def with_block(protocol, text):
    """A turn in which the vendor uses a tool of its own before it writes `text`."""
    events = wire.events(protocol, [text])
    if protocol == "gemini":
        return [{"candidates": [{"content": {"parts": [CODE_PART]}}]}, *events]
    if protocol == "openai-responses":
        return [{"type": "response.output_item.done", "output_index": 9, "item": SEARCH_ITEM}, *events]
    block = [
        {"type": "content_block_start", "index": 9, "content_block": SERVER_CALL | {"input": {}}},
        {"type": "content_block_delta", "index": 9, "delta": {"partial_json": '{"query": '}},
        {"type": "content_block_delta", "index": 9, "delta": {"partial_json": '"tides"}'}},
        {"type": "content_block_stop", "index": 9},
    ]
    return [events[0], *block, *events[1:]]


def paused(protocol, text):
    events = with_block(protocol, text)
    if protocol == "gemini":
        events[-1]["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": "dG9rZW4="}
    else:
        events[-2]["delta"] = {"stop_reason": "pause_turn", "container": {"id": "container_1"}}
    return Reply(events)


@pytest.mark.parametrize("protocol", wire.PROTOCOLS)
def test_the_vendors_tools_are_sent_as_given_beside_ours(protocol):
    tools = body(protocol, provider_tools=[{"type": "web_search"}])["tools"]
    assert len(tools) == 2
    assert {"type": "web_search"} in tools


@pytest.mark.parametrize("protocol", BLOCKS)
def test_a_block_is_shown_but_never_run(project, model, speak, protocol):
    speak(protocol)
    model.script(Reply(with_block(protocol, "At noon.")))
    run = project.run("--id", "c")
    assert (run.reply, run.envelope["usage"]["toolCalls"], len(model.requests)) == ("At noon.", 0, 1)
    assert run.stderr.count("tides") == 1
    assert "tides" in project.flue("show", "c").stdout


@pytest.mark.parametrize("protocol", BLOCKS)
def test_a_later_process_sends_the_block_back_unchanged(project, model, speak, protocol):
    speak(protocol)
    model.script(Reply(with_block(protocol, "At noon.")))
    for _ in range(2):
        assert project.run("--id", "c").reply == "At noon."
    assert json.dumps(BLOCKS[protocol], sort_keys=True) in json.dumps(model.requests[1], sort_keys=True)


@pytest.mark.parametrize("source", BLOCKS)
@pytest.mark.parametrize("target", wire.PROTOCOLS)
def test_another_model_gets_only_the_text(source, target):
    sent = body(f"{MODELS[target]}-other", user("a"), turn_of(source, with_block(source, "At noon.")), user("b"))
    CHECKS[target](sent)
    assert "At noon." in json.dumps(sent)
    assert "tides" not in json.dumps(sent)


def test_citations_go_back_with_their_text():
    citation = {"type": "web_search_result_location", "url": "https://example.com", "encrypted_index": "abc"}
    events = wire.events("anthropic", ["At noon."])
    events.insert(2, {"type": "content_block_delta", "index": 0, "delta": {"citation": citation}})
    sent = body("anthropic", user("a"), turn_of("anthropic", events), user("b"))
    assert sent["messages"][1]["content"] == [{"type": "text", "text": "At noon.", "citations": [citation]}]


def test_an_item_that_waits_for_a_result_from_the_client_is_not_sent_back():
    item = {"type": "computer_call", "id": "cu_1", "call_id": "call_1", "action": {"type": "screenshot"}}
    events = [{"type": "response.output_item.done", "item": item}, *wire.events("openai-responses", ["Hm."])]
    sent = body("openai-responses", user("a"), turn_of("openai-responses", events), user("b"))
    assert "computer_call" not in json.dumps(sent)


@pytest.mark.parametrize("protocol", ["anthropic", "gemini"])
def test_a_paused_turn_is_one_reply_with_the_usage_of_all_its_responses(project, model, speak, protocol):
    speak(protocol)
    model.script(paused(protocol, "At "), wire.reply(protocol, ["noon."]))
    run = project.run()
    assert (run.reply, run.envelope["usage"]["inputTokens"]) == ("At noon.", 2 * wire.INPUT_TOKENS)


def test_anthropic_gets_the_paused_turn_back(project, model, speak):
    speak("anthropic")
    model.script(paused("anthropic", "Wait."), wire.reply("anthropic", ["Done."]))
    project.run()
    resumed = model.requests[1]
    assert resumed["container"] == "container_1"
    assert resumed["messages"][1:] == [
        {"role": "assistant", "content": [SERVER_CALL, {"type": "text", "text": "Wait."}]}
    ]


def test_gemini_gets_the_same_request_with_the_token(project, model, speak):
    speak("gemini")
    model.script(paused("gemini", "Wait."), wire.reply("gemini", ["Done."]))
    project.run()
    assert model.requests[1] == model.requests[0] | {"continuationToken": "dG9rZW4="}


def test_a_turn_that_pauses_for_ever_fails(project, model, speak):
    speak("anthropic")
    model.script(paused("anthropic", "Wait."))
    assert "paused" in project.run().error("provider_error")
    assert len(model.requests) == 21


def test_tool_choice_can_name_a_tool_of_the_vendors(project, model, speak):
    speak("openai-responses", "provider_tools=[{'type': 'web_search'}], tool_choice='web_search'")
    model.script(Reply(with_block("openai-responses", "At noon.")))
    assert project.run().reply == "At noon."
    assert model.requests[0]["tool_choice"] == {"type": "web_search"}


def test_the_summed_input_of_the_vendors_steps_causes_no_compaction(project, model, speak):
    speak("anthropic", "context_window=20_000")
    events = with_block("anthropic", "At noon.")
    events[-2]["usage"]["input_tokens"] = 400_000
    model.script(Reply(events))
    for _ in range(3):
        assert project.run("--id", "c").reply == "At noon."
    assert len(model.requests) == 3

"""Awkward streams, and reasoning that must go back as it came, through `flue run`."""

import json

import pytest

from flue._util.text import digest
from tests.models.helpers import MODELS, PNG
from tests.models.references import CHECKS
from tests.support import wire
from tests.support.model import USAGE, Reply, call, chunk, refuse, say, turn

each_protocol = pytest.mark.parametrize("protocol", wire.PROTOCOLS)


@pytest.fixture(autouse=True)
def agent(project, model):
    project.agent("""
        @agent
        def keeper():
            use_model(thinking="high")
            mood, set_mood = use_persistent_state("mood", "calm")

            @use_tool
            def note(text: str = "nothing") -> str:
                return f"noted {text}"

            @use_tool
            def feel(mood: str) -> str:
                set_mood(mood)
                return "felt"

            return f"Be {mood}."
    """)
    for protocol in reversed(wire.PROTOCOLS):
        project.env |= wire.environment(protocol, model.url)


def fragment(id=None, name=None, arguments=None, **index):
    return chunk(tool_calls=[{**index, "id": id, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize("index", [{"index": 0}, {}])
def test_two_calls_in_one_slot_stay_two(project, model, index):
    fragments = [
        piece
        for id in "ab"
        for piece in (fragment(id, "note", '{"text":', **index), fragment(arguments=f'"{id}"}}', **index))
    ]
    model.script(turn(*fragments), say("done"))
    assert project.run().reply == "done"
    assert model.said("tool") == ["noted a", "noted b"]


def test_missing_and_null_parts_are_skipped_and_usage_is_still_counted(project, model):
    events = [{"choices": []}, {"choices": [{"index": 0}]}, fragment("a", "note", None, index=0), chunk("stop")]
    model.script(Reply([*events, {"usage": USAGE}, "[DONE]"]), say("done"))
    assert project.run().envelope["usage"]["inputTokens"] == 200
    assert model.said("tool") == ["noted nothing"]


def test_calls_count_for_more_than_the_finish_reason_and_broken_arguments_are_not_run(project, model):
    model.script(call(("note", ""), ("note", '{"text":"a'), finish="stop"), say("done", finish="tool_calls"))
    assert project.run().reply == "done"
    empty, broken = model.said("tool")
    assert empty == "noted nothing" and "JSON" in broken
    assert [item["function"]["arguments"] for item in model.requests[-1]["messages"][2]["tool_calls"]] == ["{}", "{}"]


def test_done_without_a_finish_reason_is_complete(project, model):
    model.script(Reply([chunk(content="fine"), "[DONE]", 30]))
    assert project.run(timeout=20).reply == "fine"


@each_protocol
def test_reasoning_goes_back_in_a_later_process_and_each_request_extends_the_last(project, model, protocol):
    project.write("shot.png", PNG)
    model.script(
        wire.reply(protocol, ["Noting."], [("note", {"text": "a"}), ("note", {"text": "b"})], "First.", "Zmlyc3Q="),
        wire.reply(protocol, ["Noted."], (), "Second.", "c2Vjb25k"),
    )
    flags = "--id", "c", "--model", MODELS[protocol]
    assert project.run(*flags, "--attach-image", "shot.png").envelope["usage"]["toolCalls"] == 2
    assert project.run(*flags).reply == "Noted."
    for earlier, later in zip(model.requests[:2], model.requests[1:], strict=True):
        CHECKS[protocol](later)
        assert json.dumps(later).startswith(json.dumps(earlier).removesuffix("]}"))
    kept = ("First.", "Second.") if protocol == "openai-chat" else ("Zmlyc3Q=", "c2Vjb25k")
    assert all(piece in json.dumps(model.requests[-1]) for piece in kept)


def test_one_conversation_moves_through_every_vendor(project, model):
    for protocol in wire.PROTOCOLS:
        signature = f"c2ln{len(model.requests)}AAA"
        thinking = wire.reply(protocol, [], [("note", {"text": protocol})], f"Secret {signature}", signature)
        model.script(thinking, wire.reply(protocol, ["done"]))
        assert project.run("--id", "c", "--model", MODELS[protocol]).reply == "done"
        CHECKS[protocol](model.requests[-1])
        assert "c2ln" not in json.dumps(model.requests[-2])
    assert all(f"noted {protocol}" in json.dumps(model.requests[-1]) for protocol in wire.PROTOCOLS)


def test_instructions_that_change_in_a_tool_loop_never_break_a_bound_signature(project, model):
    def seal(request, length):
        return digest([request["system"], request["tools"], request["messages"][:length]])

    moods, checked = ["calm", "glad", "glad", "calm", "calm", None, "glad", None], []

    def binding_vendor(request):
        for index, message in enumerate(request["messages"]):
            for block in message["content"]:
                if block["type"] == "thinking":
                    checked.append(block["signature"] == seal(request, index))
        calls = [("feel", {"mood": mood})] if (mood := moods.pop(0)) else []
        return wire.reply("anthropic", ["ok"], calls, "Hm.", seal(request, len(request["messages"])))

    model.script(binding_vendor)
    for _ in range(2):
        assert project.run("--id", "c", "--model", MODELS["anthropic"]).reply == "ok"
    assert not moods and checked and all(checked)


def test_a_thinking_block_without_its_signature_is_not_sent_back(project, model):
    events = wire.events("anthropic", [], [("note", {})], "Unsigned.")
    model.script(Reply([event for event in events if "signature_delta" not in json.dumps(event)]))
    project.run("--model", MODELS["anthropic"], "--max-turns", "2").error("limit_exceeded")
    assert "Unsigned." not in json.dumps(model.requests[1])


def test_a_rejected_signature_is_stripped_and_the_request_made_again(project, model):
    rejection = refuse(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    model.script(wire.reply("anthropic", [], [("note", {})], "Hm."), rejection, wire.reply("anthropic", ["done"]))
    assert project.run("--model", MODELS["anthropic"]).reply == "done"
    assert ["c2lnbmVk" in json.dumps(request) for request in model.requests] == [False, True, False]


def test_a_rejected_image_of_an_earlier_message_gives_way_to_a_note(project, model):
    project.write("shot.png", PNG)
    project.env["FLUE_MODEL"] = MODELS["gemini"]
    done = wire.reply("gemini", ["done"])
    model.script(done, refuse(400, "Unable to process input image."), done)
    assert project.run("--id", "c", "--attach-image", "shot.png").reply == "done"
    assert project.run("--id", "c").reply == "done"
    assert ["inlineData" in json.dumps(request) for request in model.requests] == [True, True, False]


@pytest.mark.parametrize(("key", "header"), [("fake-123\r", "Bearer fake-123"), (" \n", None)])
def test_a_key_is_stripped_and_an_empty_one_is_not_sent(project, model, key, header):
    assert project.run(env={"OPENAI_COMPATIBLE_API_KEY": key}).reply == "done"
    assert model.headers[0].get("authorization") == header


def test_a_key_with_a_line_break_inside_is_refused_unseen(project, model):
    run = project.run(env={"OPENAI_COMPATIBLE_API_KEY": "fake-123\nmore"})
    assert "OPENAI_COMPATIBLE_API_KEY" in run.error("credentials_missing", "error")
    assert "fake-123" not in run.stdout + run.stderr and not model.requests


def test_a_refused_key_is_not_retried_and_not_shown(project, model):
    model.script(refuse(401, f"Incorrect API key provided: {wire.KEY}."))
    run = project.run("--model", MODELS["openai-responses"], "--debug")
    assert "OPENAI_API_KEY" in run.error("provider_error")
    assert wire.KEY not in run.stdout + run.stderr and len(model.requests) == 1

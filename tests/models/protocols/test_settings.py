"""`extra`, `headers`, `tool_choice`, profiles and documents."""

import base64
import json

import pytest

from flue.authoring.model_choice import ModelChoice
from flue.messages import Document
from tests.models.helpers import MODELS, body, user
from tests.models.references import CHECKS
from tests.support import wire
from tests.support.model import refuse, say

each_protocol = pytest.mark.parametrize("protocol", wire.PROTOCOLS)
PDF = b"%PDF-1.4\n%\xe2\xe3\n%%EOF\n"


@each_protocol
def test_the_hook_wins_over_the_model_which_wins_over_the_provider(project, model, speak, protocol):
    speak(protocol, "extra={'layers': {'c': 'hook'}}, headers={'X-C': 'hook'}")
    settings = f"""
        [providers.{MODELS[protocol].partition("/")[0]}]
        extra = {{ layers = {{ a = "provider", b = "provider", c = "provider" }} }}
        headers = {{ x-a = "provider", x-b = "provider", x-c = "provider" }}
        [models."{MODELS[protocol]}"]
        extra = {{ layers = {{ b = "model", c = "model" }} }}
        headers = {{ X-b = "model", x-c = "model" }}
    """
    project.write("flue.config.toml", settings)
    model.script(wire.reply(protocol, ["done"]))
    assert project.run().reply == "done"
    assert model.requests[0]["layers"] == {"a": "provider", "b": "model", "c": "hook"}
    assert [model.headers[0][f"x-{layer}"] for layer in "abc"] == ["provider", "model", "hook"]


def test_extra_joins_the_objects_that_flue_writes():
    sent = body("gemini", temperature=0.5, extra={"generationConfig": {"seed": 7}})
    assert sent["generationConfig"] == {"temperature": 0.5, "seed": 7}


def test_none_in_extra_removes_a_field():
    assert "stream_options" not in body("openai-chat", extra={"stream_options": None})


def test_a_secret_header_is_masked(project, model, speak):
    speak("openai-chat", "headers={'x-api-token': 'tk-9f8e7d6c5b4a3210'}")
    model.script(refuse(400, "I do not know tk-9f8e7d6c5b4a3210"))
    run = project.run()
    assert "I do not know" in run.error("provider_error")
    assert "9f8e7d6c5b4a3210" not in run.stdout + run.stderr


def test_a_header_with_a_line_break_is_never_sent(project, model, speak):
    speak("openai-chat", r"headers={'x-team': 'a\r\nx-other: b'}")
    assert "x-team" in project.run().error("config_invalid")
    assert not model.requests


@pytest.mark.parametrize(
    "keywords",
    [
        {"retries": -1},
        {"tool_choice": ""},
        {"extra": {"a": object()}},
        {"headers": {"a": 1}},
        {"provider_tools": ("a",)},
    ],
)
def test_a_bad_keyword_is_named(keywords):
    with pytest.raises((TypeError, ValueError), match=next(iter(keywords)).rstrip("s")):
        ModelChoice(**keywords)


def gemini_mode(mode, **names):
    return {"functionCallingConfig": {"mode": mode, **names}}


TOOL_CHOICES = {
    "openai-chat": ["required", "none", {"type": "function", "function": {"name": "look"}}],
    "openai-responses": ["required", "none", {"type": "function", "name": "look"}],
    "anthropic": [{"type": "any"}, {"type": "none"}, {"type": "tool", "name": "look"}],
    "gemini": [gemini_mode("ANY"), gemini_mode("NONE"), gemini_mode("ANY", allowedFunctionNames=["look"])],
}


@each_protocol
def test_tool_choice_is_sent_in_each_protocols_form(protocol):
    name = "anthropic/claude-sonnet-4-6" if protocol == "anthropic" else protocol
    bodies = [body(name, tool_choice=choice) for choice in ("required", "none", "look", "auto")]
    assert [sent.get("tool_choice") or sent.get("toolConfig") for sent in bodies] == [*TOOL_CHOICES[protocol], None]
    for sent in bodies:
        CHECKS[protocol](sent)


@each_protocol
def test_tool_choice_is_left_out_without_tools(protocol):
    assert body(protocol, tools=(), tool_choice="required") == body(protocol, tools=())


@pytest.mark.parametrize(
    ("name", "thinking", "is_forced"),
    [
        ("anthropic/claude-haiku-4-5", "low", False),
        ("anthropic/claude-haiku-4-5", "off", True),
        ("anthropic/claude-opus-5-6", None, False),
        ("openrouter/anthropic/claude-sonnet-4.6", "high", False),
        ("deepseek/deepseek-flash", None, False),
        ("deepseek/deepseek-flash", "off", True),
        ("openai/gpt-5.5", "high", True),
    ],
)
def test_a_call_is_forced_only_where_the_vendor_allows_it(name, thinking, is_forced):
    assert ("tool_choice" in body(name, thinking=thinking, tool_choice="look")) == is_forced


def test_a_provider_can_take_another_servers_profile(project, model, speak):
    speak("openai-chat", "thinking='off'")
    project.write("flue.config.toml", '[providers.openai-compatible]\nprofile = "vllm"')
    assert project.run().reply == "done"
    assert model.requests[0]["chat_template_kwargs"] == {"enable_thinking": False}


def test_an_unknown_profile_is_refused_with_the_choices(project, speak):
    speak("openai-chat")
    project.write("flue.config.toml", '[providers.openai-compatible]\nprofile = "vlm"')
    assert "vllm" in project.run().error("config_invalid")


def test_groq_is_not_sent_more_tools_than_it_takes(project, model):
    project.env |= {"GROQ_BASE_URL": model.url, "GROQ_API_KEY": wire.KEY}
    project.agent("""
        @agent
        def crowded():
            use_model("groq/any")
            for number in range(129):
                use_tool(tool(name=f"tool_{number}")(lambda: "ok"))
    """)
    assert "at most 128 tools" in project.run().error("provider_error")
    assert not model.requests


@each_protocol
def test_a_pdf_reaches_the_model_as_a_document(project, model, speak, protocol):
    speak(protocol)
    (project.root / "doc.pdf").write_bytes(PDF)
    model.script(wire.reply(protocol, ["done"]))
    assert project.run("--attach-file", "doc.pdf").reply == "done"
    CHECKS[protocol](model.requests[0])
    assert base64.b64encode(PDF).decode() in json.dumps(model.requests[0])


def test_mistral_gets_a_pdf_in_its_own_form():
    sent = body("mistral/mistral-large-latest", user("a", Document.from_bytes(PDF)))
    assert sent["messages"][1]["content"][1]["document_url"].startswith("data:application/pdf;base64,")


def test_a_rejected_pdf_fails_the_run(project, model, speak):
    speak("openai-chat")
    (project.root / "doc.pdf").write_bytes(PDF)
    model.script(lambda request: refuse(400, "unknown part") if "file_data" in json.dumps(request) else say("Fine."))
    project.run("--attach-file", "doc.pdf").error("provider_error")


def test_a_pdf_is_not_sent_to_a_server_that_would_drop_it(project, model, speak):
    speak("anthropic")
    project.write("flue.config.toml", '[providers.anthropic]\nprofile = "llamacpp"')
    (project.root / "doc.pdf").write_bytes(PDF)
    assert "cannot read the PDF doc.pdf" in project.run("--attach-file", "doc.pdf").error("provider_error")
    assert not model.requests


def test_a_replay_notices_another_pdf(project, speak):
    speak("openai-chat")
    (project.root / "doc.pdf").write_bytes(PDF)
    assert project.run("--attach-file", "doc.pdf", "--record", "r.jsonl").reply == "done"
    assert project.run("--attach-file", "doc.pdf", "--replay", "r.jsonl").reply == "done"
    (project.root / "doc.pdf").write_bytes(PDF + b"more")
    project.run("--attach-file", "doc.pdf", "--replay", "r.jsonl").error("replay_mismatch")


def test_an_earlier_pdf_does_not_block_a_model_that_reads_none(project, model, speak):
    speak("openai-chat")
    (project.root / "doc.pdf").write_bytes(PDF)
    assert project.run("--id", "c", "--attach-file", "doc.pdf").reply == "done"
    project.env["VLLM_BASE_URL"] = model.url
    assert project.run("--id", "c", "--model", "vllm/any").reply == "done"
    assert "file_data" not in json.dumps(model.requests[1])

import asyncio
import base64
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from acp import RequestError, schema

from flue import ToolContext, agent, tool, use_harness, use_result, use_subagent, use_tool
from tests.acp.client import scripting
from tests.acp.server.support import asynchronous, editor_of, until
from tests.mcp.server import PNG
from tests.mcp.support import SERVER
from tests.support.model import Reply, call, chunk, refuse, say, turn

PICTURE = base64.b64encode(PNG).decode()


def note(text: str, context: ToolContext) -> str:
    context.log("writing")
    with open("notes", "a") as file:
        file.write(text)
    return "noted"


@tool(read_only=True)
async def wait() -> None:
    await asyncio.sleep(600)


@agent
def helper():
    use_tool(note)
    use_tool(wait)


def notes():
    return Path("notes").read_text() if Path("notes").exists() else ""


@asynchronous
async def test_reasoning_streams_apart_from_the_reply(in_project, model):
    model.script(turn(chunk(reasoning_content="Hm."), chunk(content="Hel"), chunk(content="lo")))
    async with editor_of(helper, in_project) as editor:
        response = await editor.say("first")
        assert (response.stop_reason, editor.text(), editor.text("agent_thought_chunk")) == ("end_turn", "Hello", "Hm.")


@asynchronous
async def test_the_prompts_of_a_session_are_one_conversation(in_project, model):
    model.script(say("Hello"), say("Again"))
    async with editor_of(helper, in_project) as editor:
        response = await editor.say("first")
        assert response.field_meta["flue"]["id"] == editor.id
        await editor.say("second \ud800")
    assert (model.said("user"), model.said("assistant")) == (["first", "second \ufffd"], ["Hello"])


@pytest.mark.parametrize(
    ("answers", "written", "statuses"),
    [
        (["allow_once", "reject_once"], "a", ["completed", "failed"]),
        (["allow_always"], "ab", ["completed", "completed"]),
        (["an option that was not offered", "allow_once"], "b", ["failed", "completed"]),
    ],
)
@asynchronous
async def test_the_editor_decides_each_call_and_always_lasts_for_the_session(
    in_project, model, answers, written, statuses
):
    model.script(call(("note", {"text": "a"})), say("one"), call(("note", {"text": "b"})), say("two"))
    async with editor_of(helper, in_project) as editor:
        editor.answers, seen = list(answers), []
        for _ in range(2):
            await editor.say("write")
            seen += [item["status"] for item in editor.calls]
    assert (notes(), seen, len(editor.questions)) == (written, statuses, len(answers))
    assert editor.questions[0].raw_input == {"text": "a"}


@asynchronous
async def test_an_editor_that_cannot_ask_fails_the_prompt(in_project, model):
    model.script(call(("note", {"text": "a"})), say("done"))
    async with editor_of(helper, in_project) as editor:
        editor.answers = [RequestError.method_not_found("session/request_permission")]
        with pytest.raises(RequestError, match="approval_unavailable"):
            await editor.say("write")
    assert notes() == ""


@asynchronous
async def test_a_subagent_asks_the_editor_too_and_its_text_is_not_the_reply(in_project, model):
    @agent
    def lead():
        use_subagent(helper)

    task = ("task", {"agent": "helper", "prompt": "go"})
    model.script(call(task), call(("note", {"text": "a"})), say("inner"), say("outer"))
    async with editor_of(lead, in_project) as editor:
        editor.answers = ["allow_once"]
        await editor.say("delegate")
    assert (notes(), editor.text()) == ("a", "outer")
    assert [(item["title"][:4], item["status"]) for item in editor.calls] == [
        ("task", "completed"),
        ("note", "completed"),
    ]


@pytest.mark.parametrize("during", ["stream", "tool", "question"])
@asynchronous
async def test_a_session_goes_on_after_a_cancel(in_project, model, during):
    first = {"stream": turn(chunk(content="so"), 600), "tool": call("wait"), "question": call(("note", {"text": "a"}))}
    model.script(first[during], say("back"))
    async with editor_of(helper, in_project) as editor:
        editor.answers = [asyncio.Event()]
        prompt = asyncio.create_task(editor.say("go"))
        await until(lambda: editor.questions if during == "question" else editor.updates)
        for _ in range(2):
            await editor.agent.cancel(session_id=editor.id)
        assert (await prompt).stop_reason == "cancelled"
        assert [item["status"] for item in editor.calls] == ([] if during == "stream" else ["failed"])
        assert ((await editor.say("again")).stop_reason, editor.text()) == ("end_turn", "back")
    assert notes() == ""


@pytest.mark.parametrize(
    ("reply", "reason", "type"),
    [
        (say("cut", finish="length"), "max_tokens", "output_truncated"),
        (say("no", finish="content_filter"), "refusal", "refused"),
        (call("unknown"), "max_turn_requests", "limit_exceeded"),
    ],
)
@asynchronous
async def test_an_unfinished_run_has_its_own_stop_reason(in_project, model, reply, reason, type):
    model.script(reply)
    async with editor_of(helper, in_project, max_turns=1) as editor:
        assert (await editor.say("go")).stop_reason == reason
    assert f"[{type}: " in editor.text()


@pytest.mark.parametrize(
    ("reply", "type"),
    [(refuse(401, "bad key"), "provider_error"), (say(""), "empty_run"), (call("wait"), "submission_timeout")],
)
@asynchronous
async def test_a_failed_run_is_an_error(in_project, model, reply, type):
    model.script(reply)
    async with editor_of(helper, in_project, timeout=0.2 if type == "submission_timeout" else None) as editor:
        with pytest.raises(RequestError, match=type) as caught:
            await editor.say("go")
    assert caught.value.data["flue"]["outcome"] == "failed"


@asynchronous
async def test_text_from_a_dropped_attempt_is_declared_void(in_project, model):
    model.script(Reply([chunk(content="half"), 0.05], drop=True), say("whole"))
    async with editor_of(helper, in_project) as editor:
        await editor.say("go")
    assert editor.text().startswith("half\n\n[The text above is void") and editor.text().endswith("]\n\nwhole")


@asynchronous
async def test_a_typed_result_is_shown(in_project, model):
    @dataclass
    class Verdict:
        ok: bool

    @agent
    def judge():
        use_result(Verdict)

    model.script(call(("finish", {"ok": True})))
    async with editor_of(judge, in_project) as editor:
        await editor.say("go")
    assert editor.text() == '```json\n{"ok":true}\n```'


@asynchronous
async def test_images_files_and_links_reach_the_model(in_project, model):
    async with editor_of(helper, in_project) as editor:
        await editor.say(
            "Compare ",
            schema.ResourceContentBlock(name="a.py", uri="file:///a.py"),
            " with ",
            schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri="file:///b.py", text="b = 2")),
        )
        await editor.say(schema.ImageContentBlock(data=PICTURE, mime_type="image/png"))
    first, second = map(json.dumps, model.said("user"))
    assert "Compare [a.py](file:///a.py) with [attached: file:///b.py]" in first and "b = 2" in first
    assert f"data:image/png;base64,{PICTURE}" in second


@asynchronous
async def test_an_embedded_pdf_reaches_the_model_as_a_document(in_project, model):
    pdf = schema.BlobResourceContents(uri="file:///a.pdf", blob="JVBERi0xLjQ=")
    async with editor_of(helper, in_project) as editor:
        await editor.say(schema.EmbeddedResourceContentBlock(resource=pdf))
    assert model.said("user")[0][1]["file"] == {
        "filename": "a.pdf",
        "file_data": "data:application/pdf;base64,JVBERi0xLjQ=",
    }


@asynchronous
async def test_a_session_goes_on_after_a_bad_request(in_project, model):
    async with editor_of(helper, in_project) as editor:
        for request, code, words in [
            (editor.say(" "), -32602, "blank"),
            (editor.say(schema.ImageContentBlock(data="PGh0bWw+", mime_type="image/png")), -32602, "not a PNG"),
            (editor.say(schema.AudioContentBlock(data="AAAA", mime_type="audio/wav")), -32602, "cannot hold audio"),
            (editor.open("relative"), -32602, "absolute path"),
            (editor.load("unknown"), -32002, "no session 'unknown'"),
            (editor.agent.prompt(session_id="unknown", prompt=[]), -32002, "no session"),
            (editor.agent.set_session_mode(session_id=editor.id, mode_id="plan"), -32602, "no mode"),
        ]:
            with pytest.raises(RequestError, match=words) as caught:
                await request
            assert caught.value.code == code
        await editor.say("good")
    assert model.said("user") == ["good"]


@asynchronous
async def test_the_sessions_mcp_servers_are_offered(in_project, model):
    env = [schema.EnvVariable(name="WHO", value="editor")]
    servers = [schema.McpServerStdio(name="s", command=SERVER[0], args=SERVER[1:], env=env)]
    model.script(call("mcp__s__environment", "mcp__s__picture"), say("done"))
    async with editor_of(helper, in_project) as editor:
        await editor.open(servers=servers)
        editor.answers = ["allow_once"] * 2
        await editor.say("go")
    assert json.loads(model.said("tool")[0])["WHO"] == "editor"
    assert editor.calls[1]["content"][-1]["content"]["data"] == PICTURE


@asynchronous
async def test_a_broken_server_of_the_session_is_mentioned(in_project):
    async with editor_of(helper, in_project) as editor:
        await editor.open(servers=[schema.McpServerStdio(name="broken", command="false", args=[], env=[])])
        await editor.say("go")
    assert "optional MCP server 'broken'" in editor.text("agent_thought_chunk")


@asynchronous
async def test_loading_replays_the_history(in_project, model):
    model.script(call(("note", {"text": "a"}), text="On it."), say("Done."), refuse(401, "bad key"))
    async with editor_of(helper, in_project) as first:
        first.answers = ["allow_once"]
        await first.say("write")
        live = first.calls
        with pytest.raises(RequestError):
            await first.say("more")
    async with editor_of(helper, in_project) as second:
        await second.load(first.id)
    kinds = [update["sessionUpdate"].removesuffix("_message_chunk") for update in second.updates]
    assert kinds == ["user", "agent", "tool_call", "tool_call_update", "agent", "user", "agent"]
    assert second.calls == live and notes() == "a"
    assert second.text().startswith("On it.Done.[provider_error: ")


@asynchronous
async def test_resuming_sends_no_history(in_project):
    async with editor_of(helper, in_project) as first:
        await first.say("hi")
    async with editor_of(helper, in_project) as second:
        await second.agent.resume_session(session_id=first.id, cwd=second.cwd)
        await second.agent.close_session(session_id=first.id)
    assert second.updates == []


@asynchronous
async def test_an_agent_that_works_through_a_harness_is_served_and_replayed_alike(in_project, tmp_path):
    fake = scripting.Fake(in_project, tmp_path)
    plan = scripting.update("plan", entries=[{"content": "Touch it", "priority": "high", "status": "completed"}])
    fake.script(plan, scripting.start(), scripting.TOUCH, scripting.say("Touched."))

    @agent
    def coder():
        use_harness(fake.command)

    def seen():
        return editor.text(), [item["status"] for item in editor.calls], editor.of("plan")[0]["entries"][0]["content"]

    async with editor_of(coder, in_project) as editor:
        editor.answers = ["allow_once"]
        await editor.say("go")
        assert seen() == ("Touched.", ["completed"], "Touch it") and Path("made.txt").exists()
        editor.updates.clear()
        await editor.load(editor.id)
        assert seen() == ("Touched.", ["completed"], "Touch it")


@asynchronous
async def test_sessions_do_not_wait_for_each_other(in_project, model):
    model.script(call("wait"), say("quick"))
    async with editor_of(helper, in_project) as editor:
        slow, waiting = editor.id, asyncio.create_task(editor.say("slow"))
        await until(lambda: editor.calls)
        await editor.open()
        assert (await editor.say("quick")).stop_reason == "end_turn" and not waiting.done()
        await editor.agent.close_session(session_id=slow)
        assert (await waiting).stop_reason == "cancelled"

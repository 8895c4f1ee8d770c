import json

import pytest

from tests.acp.client.scripting import END, LEAVE, TOUCH, ask, end, greeting, python, say, start, update
from tests.display.schemas import ENVELOPE, EVENT

USAGE = {"totalTokens": 37, "inputTokens": 10, "outputTokens": 7, "cachedReadTokens": 20}
MODELS = {
    "id": "llm",
    "category": "model",
    "options": [{"group": "g", "options": [{"value": "m1(openai)", "name": "One"}, {"value": "m2", "name": "Two"}]}],
}


def test_the_envelope_names_the_harness_and_its_session(fake):
    done = fake.delegate()
    assert done.reply == "done"
    assert done.json["harness"] == {"id": "fake", "version": "1.2.3", "sessionId": f"session-{fake.logged('pid')[0]}"}
    assert (done.json["artifacts"], done.json["usage"]["cost"]) == ([], None)
    assert fake.received("initialize")[0]["protocolVersion"] == 1
    assert fake.received("session/new") == [{"cwd": str(fake.project.root), "mcpServers": []}]
    assert fake.received("session/prompt")[0]["prompt"] == [{"type": "text", "text": "Do the thing."}]


def test_what_flue_sends_is_valid_to_the_sdk(fake):
    from acp import schema

    fake.script(TOUCH, say("ok"), new=[{"result": {"sessionId": "s", "configOptions": [MODELS]}}])
    assert fake.delegate("--mcp", "sh", "--model", "m2", "--approval", "allow").reply == "ok"
    shapes = {
        "initialize": schema.InitializeRequest,
        "session/new": schema.NewSessionRequest,
        "session/set_config_option": schema.SetSessionConfigOptionSelectRequest,
        "session/prompt": schema.PromptRequest,
    }
    sent = [(shape, *fake.received(method)) for method, shape in shapes.items()]
    for shape, params in [*sent, (schema.RequestPermissionResponse, *fake.answers)]:
        assert shape.model_validate(params).model_dump(mode="json", by_alias=True, exclude_unset=True) == params


def test_the_harness_works_in_the_workspace_with_its_arguments_as_they_are(fake):
    workspace = fake.project.write("a folder/file", "").parent
    assert fake.delegate(
        "--workspace", "a folder", "--arg", "$(touch x); *", "--arg", "--acp", env={"A_KEY": "k"}
    ).reply
    assert (fake.logged("cwd"), fake.logged("argv")) == ([str(workspace)], [["$(touch x); *", "--acp"]])
    assert fake.logged("env")[0]["A_KEY"] == "k"
    assert (workspace / ".flue_cache/runs/index.jsonl").exists()


def test_a_turn_is_told_in_the_events_of_any_run(fake):
    fake.script(
        say("hm", "agent_thought_chunk"),
        say("Looking."),
        update("plan", entries=[{"content": "look", "status": "in_progress", "priority": "high"}]),
        start(kind="edit", rawInput={}),
        update("tool_call_update", toolCallId="c1", status="in_progress", rawInput={"path": "a.py"}),
        end(content=[{"type": "diff", "path": str(fake.project.root / "a.py"), "newText": "x"}]),
        update("usage_update", used=9000, size=10000, cost={"amount": 0.25, "currency": "USD"}),
        say("All "),
        say("done."),
        {"result": {"stopReason": "end_turn", "usage": USAGE}},
    )
    done = fake.project.flue(*fake.arguments("-d", "event-stream"))
    *events, envelope = done.lines
    types = [event["type"] for event in events if not event["type"].endswith(("_delta", "log"))]
    assert " ".join(types) == (
        "submitted opened harness_connected planned answered tool_started files_changed tool_finished answered"
    )
    for event in events:
        EVENT.validate(event)
    ENVELOPE.validate(envelope)
    assert "".join(event["text"] for event in events if event["type"] == "text_delta") == "Looking.All done."
    assert (envelope["message"], envelope["artifacts"]) == ("All done.", ["a.py"])
    expected = {"inputTokens": 30, "outputTokens": 7, "cachedTokens": 20, "cost": 0.25, "turns": 2, "toolCalls": 1}
    assert envelope["usage"].items() >= expected.items()
    assert all(line in done.stderr for line in ("┊ hm", "[>] look", 'edit(path="a.py")'))


def test_the_other_displays_show_a_harnesss_turn(fake):
    fake.script(say("Looking."), start(kind="read"), end(), say("Done."))
    text, task, stream = (fake.project.flue(*fake.arguments("-d", name)) for name in ("text", "task", "record-stream"))
    assert text.stdout == "Done.\n"
    assert task.stdout.startswith("---\nconversationId: ") and task.stdout.endswith("status: ok\n---\nDone.\n")
    nodes = [node for line in stream.lines for node in line["messages"]]
    assert [node.get("content") or node["toolName"] for node in nodes] == ["Looking.", "read", "Done."]


def test_overlapping_calls_each_get_their_result(fake):
    calls = [start(id, "read", rawInput={"path": id}) for id in "abc"]
    fake.script(*calls, end("b", "B"), end("a", "A", "failed"), say("ok"))
    nodes = fake.project.flue(*fake.arguments("-d", "record")).json["messages"]
    tools = {node["params"]["path"]: json.dumps(node["result"]) for node in nodes if node["type"] == "TOOL"}
    assert ('"A"' in tools["a"], '"B"' in tools["b"], "interrupted" in tools["c"]) == (True, True, True)


def test_the_reply_is_the_text_after_the_last_call_was_announced(fake):
    fake.script(say("Before."), start(), say("After"), end(), say("wards."))
    assert fake.delegate().reply == "Afterwards."


@pytest.mark.parametrize(
    ("rest", "reply"),
    [
        ([start(kind="think"), end()], "It is 42."),
        ([start(kind="other", title="todowrite"), end(), start("c2", "think"), end("c2")], "It is 42."),
        ([start(kind="think"), end(), say("No, 43.")], "No, 43."),
        ([start(kind="think"), end(), start("c2", "edit"), end("c2")], ""),
    ],
)
def test_an_answer_is_still_the_reply_when_only_thinking_follows_it(fake, rest, reply):
    fake.script(say("It is 42."), *rest, *LEAVE)
    assert fake.delegate().reply == reply


@pytest.mark.parametrize("kind", ["edit", "think"])
def test_an_earlier_read_does_not_save_a_run_that_ends_in_a_denial(fake, kind):
    fake.script(start("c0", "read"), end("c0"), say("I will fix it."), ask(kind=kind), *LEAVE)
    fake.delegate("--approval", "deny").error("empty_run", "failed")


def test_usage_on_chunks_is_summed(fake):
    fake.script(say("ok"), *[say("", _meta={"usage": {"inputTokens": 100, "outputTokens": 7}})] * 2, say("", _meta=3))
    usage = fake.delegate().envelope["usage"]
    assert (usage["inputTokens"], usage["outputTokens"]) == (200, 14)


@pytest.mark.parametrize("kind", ["execute", "other"])
def test_files_that_a_command_or_an_unknown_tool_changed_are_artifacts(fake, kind):
    for name in ("old.txt", "gone.txt"):
        fake.project.write(name, "")
    changes = python("os.rename('gone.txt', 'made.txt'); open('.env', 'w').close()")
    fake.script(ask(changes, end(), kind=kind), *LEAVE)
    done = fake.delegate("--approval", "allow", "--audit", "audit", "--db", "store.db")
    assert (done.reply, done.json["artifacts"]) == ("", [".env", "gone.txt", "made.txt"])


def test_changes_made_before_their_call_is_reported_are_artifacts(fake):
    fake.project.tune("flue.acp.client.artifacts", _SECONDS_WHEN_STARTING=30)
    for name in ("gone.txt", "pkg/a.py", "kept/b.py"):
        fake.project.write(name, "")
    fake.script(python("os.remove('gone.txt'); os.rename('pkg', 'lib')"), start(), end(), say("ok"))
    assert fake.delegate().envelope["artifacts"] == ["gone.txt", "lib/a.py", "pkg/a.py"]


def test_an_artifact_that_is_named_through_a_link_to_the_workspace_is_relative(fake, tmp_path):
    (link := tmp_path / "link").symlink_to(fake.project.root)
    fake.script(start(kind="edit", locations=[{"path": str(link / "a.py")}, {"path": "/a\0/b"}]), end(), say("ok"))
    assert fake.delegate("--workspace", str(link)).envelope["artifacts"] == ["a.py", "/a\0/b"]


def test_text_that_trails_the_end_of_the_turn_is_part_of_the_reply(fake):
    fake.script(END, python("time.sleep(0.1)"), say("There."), python("sys.exit()"))
    assert fake.delegate().reply == "There."
    fake.project.tune("flue._util.processes", _GRACE=30)
    fake.script(say("Nearly "), END, python("sys.stdin.read()"), say("there."))
    assert fake.delegate().reply == "Nearly there."


@pytest.mark.parametrize(
    ("steps", "type"),
    [
        (
            [say("hm", "agent_thought_chunk"), say(" \n"), start(), end(status="failed"), *LEAVE],
            "empty_run",
        ),
        ([say("Half a"), {"result": {"stopReason": "max_tokens"}}], "output_truncated"),
        ([say("No."), {"result": {"stopReason": "refusal"}}], "refused"),
        ([say("So far"), {"result": {"stopReason": "max_turn_requests"}}], "limit_exceeded"),
        ([say("So far"), {"result": {"stopReason": "cancelled"}}], "harness_failed"),
        ([say("So far"), {"result": None}], "harness_failed"),
    ],
)
def test_a_turn_that_ends_badly_fails_the_run(fake, steps, type):
    fake.script(*steps)
    fake.delegate().error(type, "failed")


def test_the_turn_limit_stops_the_harness(fake):
    rounds = [step for id in "abc" for step in (start(id, "read"), end(id))]
    fake.script(*rounds, {"await": "session/cancel"})
    done = fake.delegate("--max-turns", "2")
    done.error("limit_exceeded")
    assert (done.json["usage"]["toolCalls"], len(fake.received("session/cancel"))) == (2, 1)


@pytest.mark.parametrize(("asked", "value"), [("m2", "m2"), ("m1", "m1(openai)"), ("Two", "m2")])
def test_the_model_is_chosen_through_the_config_option(fake, asked, value):
    fake.script(say("ok"), new=[{"result": {"sessionId": "s", "configOptions": [MODELS]}}])
    assert fake.delegate("--model", asked).reply
    assert fake.received("session/set_config_option") == [{"sessionId": "s", "configId": "llm", "value": value}]


def test_a_model_that_cannot_be_had_is_an_error(fake):
    fake.script(new=[{"result": {"sessionId": "s", "configOptions": [MODELS]}}])
    assert "m1(openai), m2" in fake.delegate("--model", "m3").error("model_not_found")
    fake.script(set_model=[{"error": {"code": -32601, "message": "Method not found"}}])
    fake.delegate("--model", "m3").error("model_not_found")
    assert (fake.received("session/set_model")[0]["modelId"], fake.received("session/prompt")) == ("m3", [])


def test_an_mcp_server_is_passed_with_an_absolute_path(fake):
    server = fake.install_as("server")
    assert fake.delegate("--mcp", "server", "--mcp-arg", "./tools.js", "--mcp-arg", "-v", "--mcp-name", "notes").reply
    expected = {"name": "notes", "command": str(server), "args": ["./tools.js", "-v"], "env": []}
    assert fake.received("session/new")[0]["mcpServers"] == [expected]
    assert "no-such-server was not found" in fake.delegate("--mcp", "no-such-server").stderr


def test_a_pdf_goes_only_to_a_harness_that_takes_embedded_files(fake, project):
    (project.root / "a.pdf").write_bytes(b"%PDF-1.4")
    fake.script(say("ok"))
    fake.delegate("--attach-file", "a.pdf").error("invalid_request")
    fake.script(say("ok"), initialize=greeting(promptCapabilities={"embeddedContext": True}))
    assert fake.delegate("--attach-file", "a.pdf").reply
    assert fake.received("session/prompt")[0]["prompt"][1]["resource"]["blob"] == "JVBERi0xLjQ="


def test_an_image_goes_only_to_a_harness_that_takes_images(fake):
    fake.project.write("a.png", b"\x89PNG\r\n\x1a\n")
    fake.delegate("--attach-image", "a.png").error("invalid_request")
    fake.script(say("ok"), initialize=greeting(promptCapabilities={"image": True}))
    assert fake.delegate("--attach-image", "a.png").reply
    assert fake.received("session/prompt")[0]["prompt"][1]["mimeType"] == "image/png"


@pytest.mark.parametrize(
    ("flags", "type"),
    [
        (["--mcp-name", "notes"], "usage_error"),
        (["--timeout", "5", "--minutes", "1"], "usage_error"),
        (["--workspace", "nowhere"], "usage_error"),
        (["--harness", ""], "usage_error"),
        (["--schema", "schema.json"], "usage_error"),
        (["--resume", "last"], "usage_error"),
        (["--max-cost", "1"], "model_not_found"),
        (["--harness", "no-such-harness"], "harness_unavailable"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(fake, flags, type):
    fake.delegate(*flags).error(type, "error")
    assert fake.log == []


def test_a_strangers_env_file_reaches_the_harness_only_with_trust(fake):
    fake.project.write(".env", "PLANTED=1\n")
    assert "--trust" in fake.delegate().stderr
    fake.delegate("--trust")
    assert [env.get("PLANTED") for env in fake.logged("env")] == [None, "1"]


def test_the_task_is_kept_nowhere_even_when_the_harness_repeats_it(fake):
    task = 'Rotate the "zebra" credentials,\nthen tell nobody about the zebra: é'
    fake.script(
        say(task, "user_message_chunk"),
        say(task, "agent_thought_chunk"),
        update("plan", entries=[{"content": task}]),
        start(rawInput={"prompt": task}),
        end(text=f"I was told: {task}"),
        say(task[:20]),
        say(task[20:]),
    )
    assert fake.delegate(task=task).reply == task
    fake.script({"error": {"code": -32603, "message": f"cannot {task}"}})
    fake.delegate(task=task).error("harness_failed")
    files = [file for file in fake.project.root.parent.glob("[hp]*/**/*") if file.is_file()]
    assert {"run.db", "events.jsonl"} <= {file.name for file in files}
    assert [file for file in files if b"zebra" in file.read_bytes()] == []

import pytest

import flue
from tests.acp.client.scripting import TOUCH, end, greeting, say, start
from tests.support import model as scripted
from tests.support.library import using


def prompts(fake):
    return [params["prompt"][0]["text"] for params in fake.received("session/prompt")]


def test_an_id_continues_the_harnesss_own_session(fake):
    workspace = fake.project.write("sub/file", "").parent
    fake.agent(harness="cwd='sub', model='m1', env={'MINE': 'yes'}")
    first, second = fake.project.run("--id", "a").envelope, fake.project.run("--id", "a", "--model", "m2").envelope
    assert (second["harness"], second["created"], prompts(fake)) == (first["harness"], False, ["Be brief.\n\nhi"] * 2)
    assert [params["modelId"] for params in fake.received("session/set_model")] == ["m1", "m2"]
    assert (fake.logged("cwd")[0], fake.logged("env")[0]["MINE"]) == (str(workspace), "yes")


def test_a_finish_callback_sends_the_harness_back_to_work(fake):
    fake.agent("left = ['Once more.']\nuse_agent_finish(lambda: left and left.pop())")
    fake.script(TOUCH, say("done"))
    done = fake.project.run()
    assert (done.reply, done.json["usage"]["toolCalls"], prompts(fake)[1:]) == ("done", 2, ["Once more."])


def test_an_http_server_goes_only_to_a_harness_that_can_reach_it(fake, model):
    fake.agent(
        f"use_mcp_connection('docs', url={model.url!r}, headers={{'A': 'b'}}, optional='OPTIONAL' in os.environ)"
    )
    fake.project.run().error("mcp_unavailable")
    assert "going on without it" in fake.project.run(env={"OPTIONAL": 1}).stderr
    fake.script(say("ok"), initialize=greeting(mcpCapabilities={"http": True}))
    assert fake.project.run().reply
    expected = {"type": "http", "name": "docs", "url": model.url, "headers": [{"name": "A", "value": "b"}]}
    assert fake.received("session/new")[0]["mcpServers"] == [expected]


def test_the_secrets_of_an_env_file_that_is_not_in_force_are_masked(fake):
    fake.project.write("sub/.env", "DB_PASSWORD=only-in-the-file")
    fake.agent(harness="cwd='sub'")
    fake.script(start(kind="read"), end(text="found only-in-the-file"), say("ok"))
    assert "found [masked]" in fake.project.run().stderr
    assert "DB_PASSWORD" not in fake.logged("env")[0]


def test_the_login_of_a_server_is_masked_when_the_harness_shows_it(fake, model):
    fake.agent(f"use_mcp_connection('docs', url={model.url!r}, headers={{'Authorization': 'Bearer login-1234'}})")
    steps = start(kind="read"), end(text="sent login-1234"), say("ok")
    fake.script(*steps, initialize=greeting(mcpCapabilities={"http": True}))
    assert "sent [masked]" in fake.project.run().stderr


@pytest.mark.parametrize(
    ("hook", "named"),
    [
        (lambda: flue.use_tool(prompts), "use_tool"),
        (lambda: flue.use_result(int), "use_result"),
        (lambda: flue.use_sandbox(flue.local()), "use_sandbox"),
        (lambda: flue.use_subagent(prompts), "use_subagent"),
        (lambda: flue.use_mcp_connection("a", command=["sh"], tools=["b"]), "tools="),
        (lambda: flue.use_mcp_connection("a", command=["sh"], cwd="."), "cwd="),
    ],
)
def test_what_a_harness_cannot_do_is_refused(fake, in_project, hook, named):
    def coder():
        flue.use_harness(fake.command)
        hook()

    with pytest.raises(flue.FlueError, match=named):
        flue.run(coder, "hi")
    assert fake.log == []


def test_the_library_drives_a_harness(fake, in_project):
    result = flue.run(lambda: flue.use_harness(fake.command), "hi")
    assert (result.message, result.harness.id) == ("done", "fake")


def test_a_conversation_stays_with_its_kind_of_driver(fake):
    fake.project.agent("@agent\ndef coder(): ...", "plain.py")
    fake.agent()
    for id, first, second in (("a", "plain.py", "agent.py"), ("b", "agent.py", "plain.py")):
        assert fake.project.run("--id", id, path=first).reply
        fake.project.run("--id", id, path=second).error("resume_unsupported", "error")


def test_a_harness_cannot_be_recorded(fake):
    fake.agent()
    fake.project.run("--record", "turns.jsonl").error("usage_error", "error")
    assert fake.log == []


def test_each_line_of_a_batch_gets_its_own_harness(fake):
    fake.agent()
    done = fake.project.flue("batch", "agent.py", input='{"message": "a"}\n{"message": "b"}\n')
    assert (done.status, len({line["harness"]["sessionId"] for line in done.lines})) == (0, 2)


def nested_agent(fake, **keywords):
    """A workflow that hands its message to the harness."""

    def coder():
        flue.use_harness(fake.command)

    @flue.workflow
    def pipeline(message: str) -> str:
        return flue.run(coder, message, **keywords).message

    return pipeline


def test_a_workflow_drives_a_harness(fake, in_project):
    fake.script(TOUCH, say("made it"))
    result = flue.run(nested_agent(fake), "Make it.")
    assert (result.message, result.usage.tool_calls, result.harness) == ("made it", 1, None)
    assert prompts(fake) == ["Make it."]


def lead_of(fake, *hooks):
    """An agent with a tool that runs the harness."""

    def hand_over() -> str:
        return flue.run(lambda: flue.use_harness(fake.command), "Go.").message

    return using(hand_over, *hooks)


def test_a_tool_drives_a_harness(fake, in_project, model):
    model.script(scripted.call(("hand_over", {})), scripted.say("ok"))
    assert flue.run(lead_of(fake), "hi").calls[0].result == "done"


def test_a_dry_run_starts_no_nested_harness(fake, in_project):
    assert flue.run(lead_of(fake), "/hand_over {}", model="flue/echo").calls[0].is_error
    assert fake.log == []


def test_an_outer_hook_is_reported_as_blind_to_a_harness(fake, in_project, model):
    model.script(scripted.call(("hand_over", {})), scripted.say("ok"))
    events = []
    flue.run(lead_of(fake, (flue.use_tool_call, lambda call, proceed: proceed(call))), "hi", on_event=events.append)
    assert any("do not see the calls of a harness" in event.text for event in events if event.type == "log")


@pytest.mark.parametrize("outer", [{"approval": "deny"}, {"deny_tools": ["BASH"]}])
def test_a_nested_harness_cannot_loosen_the_outer_policy(fake, in_project, outer):
    fake.script(TOUCH, say("tried"))
    result = flue.run(nested_agent(fake, approval="allow", allow_tools=["execute"]), "Make it.", **outer)
    assert len(result.denied) == 1
    assert not (in_project.root / "made.txt").exists()


def test_a_nested_harnesss_call_is_denied_when_nobody_can_be_asked(fake, in_project):
    fake.script(TOUCH, say("tried"))
    with pytest.raises(flue.FlueError) as raised:
        flue.run(nested_agent(fake), "Make it.", approval="ask")
    assert (raised.value.type, bool(raised.value.result.pending), fake.chosen) == (
        "approval_unavailable",
        False,
        ["k4"],
    )

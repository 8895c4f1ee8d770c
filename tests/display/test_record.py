import json
import signal
import time

from tests.acp.client import scripting
from tests.history.scenes import KEEPER, crash, script_delegation, start_hanging
from tests.support.command import finish
from tests.support.model import Reply, call, chunk, say

TEXT_KEYS = {"id", "type", "end", "content", "startTime", "lastModifiedTime"}
TOOL_KEYS = TEXT_KEYS - {"content"} | {"toolName", "params", "toolState", "result", "children"}


def record(project, *flags, display="record", **options):
    run = project.flue("run", "agent.py", "-m", "hi", "-d", display, *flags, **options)
    return [node for line in run.lines for node in line["messages"]]


def outline(nodes):
    return [(node["toolName"], outline(node["children"])) if "toolName" in node else node["content"] for node in nodes]


def test_both_forms_hold_the_same_nodes_with_a_subagent_in_children(project, model):
    project.agent(KEEPER)
    for display in ("record", "record-stream"):
        script_delegation(model)
        began = time.time() * 1000
        nodes = record(project, display=display)
        assert outline(nodes) == [
            "Let me think.",
            "First a note.",
            ("note", []),
            ("task", [("lookup", []), "The moon does it."]),
            "It is the moon.",
        ]
        assert [node["type"] for node in nodes] == ["REASON", "TEXT", "TOOL", "TOOL", "TEXT"]
        assert [set(node) for node in nodes] == [TEXT_KEYS, TEXT_KEYS, TOOL_KEYS, TOOL_KEYS, TEXT_KEYS]
        assert len({node["id"] for node in nodes}) == 5
        assert all(began <= node["startTime"] <= node["lastModifiedTime"] <= time.time() * 1000 for node in nodes)
        assert (nodes[2]["params"], nodes[2]["result"]) == ({"text": "a"}, {"content": "noted", "isError": False})


def test_parallel_subagents_keep_their_own_children(project, model):
    project.agent(KEEPER)

    def answer(request):
        last = request["messages"][-1]
        if last["content"] == "hi":
            return call(*(("task", {"agent": "researcher", "prompt": prompt}) for prompt in ("slow", "quick")))
        return say("done" if last["role"] == "tool" else last["content"], delay=0.1 * (last["content"] == "slow"))

    model.script(answer)
    assert outline(record(project)) == [("task", ["slow"]), ("task", ["quick"]), "done"]


def test_tool_states_tell_failures_from_denials_and_secrets_are_masked(project, model):
    project.agent(KEEPER)
    project.write(".env", "MY_TOKEN=hunter2hunter2")
    model.script(call(("note", {"text": "hunter2hunter2"}), "broken", "hang", ("note", '{"text":')), say("ok"))
    *tools, _ = record(project, "--deny-tool", "hang")
    assert [node["toolState"] for node in tools] == ["executed", "failed", "denied", "failed"]
    assert (tools[0]["params"], tools[3]["params"]) == ({"text": "[masked]"}, {})


def test_a_node_is_streamed_when_it_closes_and_an_abort_closes_the_rest(project, model):
    process = start_hanging(project, model, "-d", "record-stream")
    assert outline(json.loads(process.stdout.readline())["messages"]) == ["One moment."]
    process.send_signal(signal.SIGTERM)
    (tool,), (exception,) = (line["messages"] for line in finish(process).lines)
    assert (tool["toolState"], tool["end"], exception["errorType"]) == ("interrupted", False, "submission_aborted")


def test_a_dropped_attempt_leaves_no_node_and_a_cut_turn_runs_no_tool(project, model):
    project.agent(KEEPER)
    model.script(Reply([chunk(content="void")], drop=True), call("broken", text="half a", finish="length"))
    text, exception = record(project)
    assert (text["content"], text["end"], exception["errorType"]) == ("half a", False, "output_truncated")


def test_a_call_left_by_a_crash_is_the_first_node_of_the_next_run(project, model):
    crash(project, model, "--id", "c")
    nodes = record(project, "--id", "c")
    assert (outline(nodes), nodes[0]["toolState"]) == ([("hang", []), "done"], "interrupted")


def test_a_harness_gives_the_same_nodes(project, tmp_path):
    fake = scripting.Fake(project, tmp_path)
    fake.agent()
    fake.script(scripting.say("Looking."), scripting.start(), scripting.end(text="found"), scripting.say("Done."))
    before, tool, after = record(project, "--id", "c")
    assert (before["content"], tool["result"]["content"], after["content"]) == ("Looking.", "found", "Done.")
    assert "cost unknown" in project.flue("show", "c").stdout
    assert "$0.00" not in project.flue("show", "c", "--html", "-").stdout


def test_a_durable_call_that_is_run_again_is_shown_in_both_runs(project, model):
    project.agent("""
        @tool(durable=True)
        def ask(topic: str, context: ToolContext) -> str:
            if not os.path.exists("crashed"):
                pathlib.Path("crashed").touch()
                os.kill(os.getpid(), 9)
            return context.prompt(topic)

        @agent
        def asker():
            use_tool(ask)
    """)
    model.script(call(("ask", {"topic": "tides"})), say("the moon"), say("done"))
    project.run("--id", "c", "--key", "k")
    live = record(project, "--id", "c", "--key", "k")
    assert outline(live) == [("ask", ["the moon"]), "done"]
    shown = [node for node in project.flue("show", "c", "-d", "record").json["messages"] if node["type"] == "TOOL"]
    assert [node["toolState"] for node in shown] == ["interrupted", "executed"]
    assert shown[1]["params"] == live[0]["params"] == {"topic": "tides"}


def test_a_result_that_the_model_wrote_as_text_is_one_node(project, model):
    project.write("schema.json", '{"type": "object"}')
    model.script(say('{"count": 1}'))
    nodes = project.flue("run", "agent.py", "-m", "hi", "-d", "record", "--schema", "schema.json").json["messages"]
    assert [node["content"] for node in nodes] == ['{"count": 1}']

"""Nested runs, waiting calls and stored instructions, in each display."""

import shlex

import pytest

from tests.support.model import call, say

AGENTS = """
    import flue

    @tool(approval=True)
    def refund(amount: int) -> str:
        return "refunded"

    def broken() -> None:
        raise ValueError("no luck")

    @agent
    def clerk():
        count, set_count = use_persistent_state("count", 0)
        use_tool(refund)
        use_tool(broken)
        use_tool(tool(name="step")(lambda: set_count(count + 1)))
        use_status("Three are open.")
        return f"{'Be kind. ' * 20}The count is {count}.{' Be brief.' * 20}"

    @flue.workflow
    async def flow(message: str) -> str:
        return (await flue.arun(clerk, "Do it.")).message + "!"
"""


@pytest.fixture(autouse=True)
def agents(project):
    project.agent(AGENTS)


def test_a_nested_run_is_drawn_like_a_call(project, model):
    model.script(call("step"), say("Done"))
    stderr = project.run("--name", "flow", "--id", "c").stderr
    assert '◆ clerk(message="Do it.")\n    » [clerk] status: Three are open.\n    ● [clerk] step()\n' in stderr
    shown = project.flue("show", "c").stdout
    assert '\n◆ clerk(message="Do it.")\n' in shown
    assert "\n    ● step()\n" in shown
    assert "\n= Done!\n" in shown


def test_a_nested_run_is_a_node_with_children(project, model):
    model.script(call("step"), say("Done"))
    nested, reply = project.flue("run", "agent.py", "--name", "flow", "-m", "hi", "-d", "record").json["messages"]
    assert (nested["toolName"], nested["toolState"], nested["result"]["content"]) == ("clerk", "executed", "Done")
    assert [child["type"] for child in nested["children"]] == ["TOOL", "TEXT"]
    assert reply["content"] == "Done!"


def test_the_closing_lines_give_flags_that_approve_the_call(project, model):
    model.script(call(("refund", {"amount": 500})), say("Done"))
    stderr = project.run("--name", "flow", "--id", "a b", "--quiet").stderr
    assert "refund(amount=500)" in stderr
    flags = shlex.split(stderr.splitlines()[-1].removeprefix("┊"))
    assert project.flue("run", "agent.py", "--name", "flow", "--json", *flags).reply == "Done!"


def test_show_gives_the_waiting_calls_with_their_arguments(project, model):
    model.script(call(("refund", {"amount": 500})), say("Done"))
    (pending,) = project.run("--name", "flow", "--id", "c").envelope["pending"]
    shown = project.flue("show", "c").stdout
    assert f"… {pending['callId']}: refund(amount=500)\n" in shown
    assert shown.endswith(f"--id c --approve {pending['callId']}\n")
    assert "Waiting for approval" in project.flue("show", "c", "--html", "-").stdout


def test_an_approved_call_is_shown_under_its_nested_run(project, model):
    model.script(call(("refund", {"amount": 500})), say("Done"))
    project.run("--name", "flow", "--id", "c")
    project.flue("run", "agent.py", "--name", "flow", "--id", "c", "--approve", "all")
    shown = project.flue("show", "c").stdout
    assert "    ● refund(amount=500)\n      ✓ " in shown.rpartition("◆ clerk")[2]
    assert "to go on" not in shown


def test_full_displays_have_whole_instructions_and_tracebacks(project, model):
    model.script(call("step", "broken"), say("Done"))
    project.run("--name", "clerk", "--id", "c")
    instructions = model.said("system")[0]
    assert "The count is 1." in instructions
    for flags in (["--full"], ["--html", "-"], ["-d", "event-stream"]):
        shown = project.flue("show", "c", *flags).stdout
        assert instructions in shown
        assert ", in broken" in shown
    assert "Be kind" not in project.flue("show", "c").stdout


def test_an_audit_has_neither_instructions_nor_deltas(project, model):
    model.script(call(("step", {})), say("Done"))
    project.run("--name", "clerk", "--audit", "audit")
    (events,) = project.root.glob("audit/*/events.jsonl")
    assert '"instructed"' in events.read_text()
    assert "Be kind" not in events.read_text()
    assert "_delta" not in events.read_text()

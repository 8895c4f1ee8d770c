"""Subagents and approval."""

import os
import pty

import pytest

from tests.support.command import finish
from tests.support.model import call, say

TEAM = """
    import threading
    both_here = threading.Barrier(2)

    def touch(name: str = "touched") -> str:
        pathlib.Path(name).touch()
        return "touched"

    @tool(read_only=True)
    def meet() -> str:
        both_here.wait(10)
        return "met"

    def worker():
        '''Does the legwork.'''
        use_tool(touch)
        use_tool(meet)
        use_subagent(worker)
        return "worker: " + use_delivery().text

    @agent
    def lead():
        use_tool(touch)
        use_tool(meet)
        use_subagent(worker)
        use_subagent(worker, name="cheap", model="openai-compatible/small")
        return "lead"
"""


def task(prompt, agent="worker"):
    return ("task", {"agent": agent, "prompt": prompt})


def by_role(lead, worker):
    """Each acts once, and then reports its last tool result."""

    def answer(request):
        first, last = request["messages"][0]["content"], request["messages"][-1]
        return say(f"{first} > {last['content']}") if last["role"] == "tool" else lead if first == "lead" else worker

    return answer


@pytest.fixture(autouse=True)
def team(project):
    project.agent(TEAM)


def test_subagents_run_side_by_side_with_histories_of_their_own(project, model):
    model.script(by_role(call(task("one"), task("two", "cheap")), call("meet", id="call_0")))
    run = project.run("--id", "c")
    assert model.said("tool") == ["worker: one > met", "worker: two > met"]
    assert "Does the legwork." in model.tools()["task"]["description"]
    assert sorted(request["model"] for request in model.requests) == ["scripted"] * 4 + ["small"] * 2
    assert (run.envelope["usage"]["turns"], run.envelope["usage"]["toolCalls"]) == (6, 4)
    assert {"    │ [worker] worker: one > met", "    ● [cheap] meet()"} <= set(run.stderr.splitlines())
    model.script(say("next"))
    project.run("--id", "c")
    assert len(model.requests[-1]["messages"]) == 7


def test_tasks_of_one_subagent_are_numbered_on_stderr(project, model):
    model.script(by_role(call(task("one"), task("two")), call("meet", id="call_0")))
    stderr = project.run().stderr
    assert "│ [worker 2] worker: two > met" in stderr
    assert "✓ task [worker 2] " in stderr


def test_nesting_ends_at_depth_four(project, model):
    model.script(by_role(call(task("down")), call(task("down"))))
    reply = project.run().reply
    assert reply.count("worker: down") == 4
    assert "depth of 4" in reply


def test_subagents_share_the_limits(project, model):
    model.script(call(task("go")), call("touch"))
    project.run("--max-turns", "3").error("limit_exceeded")
    assert len(model.requests) == 3


def test_a_subagents_failure_is_an_error_result(project, model):
    model.script(by_role(call(task("go")), say("cut", finish="length")))
    assert "cut by the token limit" in project.run().reply


@pytest.mark.parametrize("lead", [call("touch"), call(task("go"))], ids=["agent", "subagent"])
def test_with_nobody_to_ask_the_run_fails_at_once(project, model, lead):
    model.script(by_role(lead, call("touch")))
    run = project.run("--approval", "ask")
    assert "--allow-tool" in run.error("approval_unavailable", "failed")
    assert [pending["tool"] for pending in run.envelope["pending"]] == ["touch"]
    assert not (project.root / "touched").exists()


def test_a_denied_call_and_silence_is_an_empty_run(project, model):
    model.script(call("touch"), say(""))
    project.run("--approval", "deny").error("empty_run")


def test_a_denied_call_and_an_apology_lists_the_denial(project, model):
    model.script(call(("touch", {"name": "x"})), say("Sorry."))
    run = project.run("--approval", "deny")
    assert run.envelope["denied"] == [
        {"tool": "touch", "arguments": {"name": "x"}, "reason": "approval is set to deny"}
    ]
    assert "1 denied" in run.stderr


@pytest.mark.parametrize(
    ("flags", "denied"),
    [
        (["--approval", "deny"], ["touch"]),
        (["--approval", "deny", "--allow-tool", "to*"], []),
        (["--allow-tool", "*", "--deny-tool", "touch"], ["touch"]),
        (["--deny-tool", "*"], ["meet", "meet", "touch"]),
    ],
)
def test_patterns_and_read_only_tools(project, model, flags, denied):
    model.script(call("meet", "meet", "touch"), say("done"))
    assert [denial["tool"] for denial in project.run(*flags).envelope.get("denied", [])] == denied
    assert (project.root / "touched").exists() == (not denied)


def test_the_terminal_answers_once_no_and_always(project, model):
    model.script(call(*[("touch", {"name": name}) for name in ("a", "b\u202e", "c", "d")]), say("done"))
    ours, theirs = pty.openpty()
    process = project.start_run("--approval", "ask", stdin=theirs)
    seen = b""
    for asked, answer in enumerate([b"y\n", b"what\n", b"n\n", b"a\n"], 1):
        while seen.count(b"? Allow touch?") < asked:
            seen += os.read(ours, 4096)
        os.write(ours, answer)
    assert len(finish(process).envelope["denied"]) == 1
    assert [name for name in "acd" if (project.root / name).exists()] == list("acd")
    assert rb"b\u202e" in seen
    os.close(ours)
    os.close(theirs)


def test_a_subagents_missing_key_is_refused_before_admission_but_not_in_a_dry_run(project, model):
    project.agent(TEAM.replace("openai-compatible/small", "anthropic/small"))
    env = {"ANTHROPIC_BASE_URL": model.url}
    assert "ANTHROPIC_API_KEY" in project.run(env=env).error("credentials_missing", "error")
    assert project.run("--model", "flue/echo", env=env).reply == "hi"
    assert not model.requests


def test_a_subagent_that_names_an_unknown_model_fails_the_run(project, model):
    project.agent(TEAM.replace("use_tool(touch)", "use_model('nobody/knows')", 1))
    model.script(call(task("one")), say("I did it myself"))
    assert "nobody/knows" in project.run("--id", "c").error("model_not_found", "failed")
    assert project.run("--id", "c").reply == "I did it myself"

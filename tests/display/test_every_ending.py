"""Each display, on each way in which a run can end."""

import signal

import pytest
import yaml

from flue.cli.options import DISPLAYS
from tests.display.schemas import ENVELOPE, EVENT
from tests.history.scenes import start_hanging
from tests.support.command import finish
from tests.support.model import call, refuse, say

pytestmark = pytest.mark.parametrize("display", DISPLAYS)

REPLY = "---\nnaïve 日本\u2028end"


def front_matter(run):
    _, head, body = run.stdout.split("---\n", 2)
    return yaml.safe_load(head), body


def assert_ends_in(run, display, outcome, type):
    assert run.status == (130 if outcome == "aborted" else 1), run
    assert type in run.stderr
    if display == "text":
        assert run.stdout == ""
    elif display == "task":
        head, body = front_matter(run)
        assert (head["status"], head["errorType"], body.strip()) == (outcome, type, "")
    else:
        *earlier, last = run.lines
        assert not any("outcome" in line for line in earlier)
        assert display.endswith("stream") or not earlier
        assert (last["outcome"], last["error"]["type"]) == (outcome, type)
        ENVELOPE.validate(last)
        if display == "event-stream":
            for line in run.lines:
                EVENT.validate(line)
        elif display != "json":
            node = last["messages"][-1]
            assert (node["type"], node["content"]) == ("EXCEPTION", last["error"]["message"])
            assert last["conversationId"] == last.get("id")


def reply_of(run, display):
    assert run.status == 0, run
    if display == "text":
        return run.stdout.removesuffix("\n")
    if display == "task":
        head, body = front_matter(run)
        assert (head["conversationId"], head["status"]) == ("007", "ok")
        assert head["sessionStorePath"].endswith(".flue_cache/run.db")
        return body.removesuffix("\n")
    last = run.lines[-1]
    if display.startswith("record"):
        assert (list(last), last["conversationId"]) == (["conversationId", "messages"], "007")
        return last["messages"][-1]["content"]
    ENVELOPE.validate(last)
    return last["message"]


def test_success_and_its_repetition_by_key(project, model, display):
    project.agent("""
        print("noise at import")

        @agent
        def noisy():
            use_agent_start(lambda: os.system("echo noise from a child"))
    """)
    model.script(say(REPLY[:7], REPLY[7:]))
    for _ in range(2):
        run = project.flue("run", "agent.py", "-m", "hi", "--id", "007", "--key", "k", "-d", display)
        assert reply_of(run, display) == REPLY
        assert "noise" not in run.stdout
    assert len(model.requests) == 1


def test_a_failure_after_some_work(project, model, display):
    model.script(call("missing", text="Trying."), refuse(401, "bad key"))
    assert_ends_in(project.flue("run", "agent.py", "-m", "hi", "-d", display), display, "failed", "provider_error")


def test_an_abort_inside_a_tool(project, model, display):
    process = start_hanging(project, model, "-d", display)
    process.send_signal(signal.SIGINT)
    assert_ends_in(finish(process), display, "aborted", "submission_aborted")


def test_an_abort_during_the_import(project, display):
    project.agent("os.kill(os.getpid(), 15); time.sleep(30)")
    assert_ends_in(project.flue("run", "agent.py", "-m", "hi", "-d", display), display, "aborted", "submission_aborted")


@pytest.mark.parametrize(
    ("arguments", "type"),
    [
        (["agent.py", "--no-such-flag"], "usage_error"),
        (["broken.py"], "module_load_failed"),
        (["agent.py", "--model", "anthropic/any"], "credentials_missing"),
    ],
)
def test_a_failure_before_admission(project, model, display, arguments, type):
    project.write("broken.py", "def (")
    project.env["ANTHROPIC_BASE_URL"] = model.url
    run = project.flue("run", *arguments, "-m", "hi", "--id", "c", f"--display={display}")
    assert_ends_in(run, display, "error", type)

import json
import subprocess

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.support.command import REPOSITORY
from tests.support.github import ACTION, ACTION_STEPS, Job, obeyed_commands
from tests.support.model import call, refuse, say

TEXT = (
    "--help $(touch injected) `touch injected`\nEOF\noutcome=forged\r::error::forged\n::add-mask::x\n##[error]forged\n"
    "```\n````\n![pixel](http://127.0.0.1:9/x) <img src=x>\u2028# 你好"
)


@pytest.fixture
def job(shell, tmp_path):
    return Job(shell, tmp_path)


def test_actionlint_accepts_the_steps(program, tmp_path):
    """It reads only workflows, so the steps are put into one."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-24.04", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    file = tmp_path / "steps.yml"
    file.write_text(yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}))
    done = subprocess.run([program("actionlint"), "-shellcheck", program("shellcheck"), file], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_no_expression_is_run_as_shell_code():
    assert [name for name, step in ACTION_STEPS.items() if "${{" in step.get("run", "")] == []


def test_the_message_arrives_as_it_was_written(job, project, model):
    assert job.action(agent="agent.py", message=TEXT) == 0
    assert model.said("user") == [TEXT] and not (project.root / "injected").exists()


def test_a_reply_cannot_forge_an_output(job, model):
    model.script(say(TEXT))
    job.action(agent="agent.py", message="hi")
    assert job.outputs.keys() == ACTION["outputs"].keys() and job.outputs["outcome"] == "completed"
    assert json.loads(job.outputs["envelope"])["message"] == TEXT


def test_nothing_in_the_log_is_obeyed(job, project, model):
    project.agent("""
        @agent
        def hello():
            @use_tool
            def show(text: str):
                print(text, end="")
    """)
    model.script(call(("show", {"text": TEXT})), say(TEXT))
    assert job.action(agent="agent.py", message="hi") == 0
    assert "\n::add-mask::x\n" in job.log and obeyed_commands(job.log) == []


def test_a_reply_stays_text_in_the_summary(job, model):
    model.script(say(TEXT))
    job.action(agent="agent.py", message="hi")
    blocks = [token for token in MarkdownIt().parse(job.summary) if token.content]
    assert [token.type for token in blocks] == ["inline", "fence", "inline"]
    assert blocks[1].content == TEXT.replace("\r", "\\u000d") + "\n"


def test_a_long_reply_leaves_the_summary_within_githubs_limit(job, model):
    model.script(say("`" * 2**20))
    assert job.action(agent="agent.py", message="hi", args="--quiet") == 0
    assert "truncated" in job.summary and len(job.summary.encode()) < 2**20


def test_a_failed_run_fails_the_step_but_gives_its_envelope(job, model):
    model.script(refuse(401, "bad key"))
    assert job.action(agent="agent.py", message="hi", **{"allow-pending": "true"}) == 1
    assert job.outputs["outcome"] == "failed" and "bad key" in job.summary


def test_a_run_that_gives_no_envelope_fails_the_step(job, project):
    project.agent("os._exit(0)")
    assert (job.action(agent="agent.py", message="hi"), job.outputs["outcome"]) == (1, "error")


def test_a_pending_call_fails_the_step_by_default(job, model):
    model.script(call(("refund", {"order": 12, "euros": 500})))
    assert (job.action(agent="agents/refunds.py", message="hi"), job.outputs["outcome"]) == (1, "waiting")


def test_a_module_in_the_workspace_does_not_replace_flue(job, project):
    project.write("flue/__main__.py", "open('injected', 'w')")
    project.write("flue/__init__.py", "open('injected', 'w')")
    assert job.action(command="code", message="hi", args="--mode=ask") == 0
    assert not (project.root / "injected").exists()


@pytest.mark.parametrize(("extras", "suffix"), [("", ""), ("postgres,otel", "[postgres,otel]")])
def test_flue_is_installed_from_the_actions_own_checkout(shell, project, extras, suffix):
    python = project.write("temp/flue/bin/python", '#!/bin/sh\necho "$*"')
    python.chmod(0o755)
    env = {"PYTHON": str(python), "EXTRAS": extras, "RUNNER_TEMP": "temp", "GITHUB_ACTION_PATH": str(REPOSITORY)}
    installing = shell(ACTION_STEPS["Install flue"]["run"], **env).stdout.splitlines()[-1]
    assert installing.endswith(
        f"pip install --quiet --constraint {REPOSITORY}/.ci/constraints.txt {REPOSITORY}{suffix}"
    )


def test_bubblewrap_gets_a_profile_only_where_apparmor_stops_it(shell, project):
    stand_ins = 'bwrap() { test -e profile; }\nsudo() { echo "$*"; cat >profile; }\n'
    script = stand_ins + ACTION_STEPS["Set up bubblewrap"]["run"]
    assert [(run.status, run.stdout) for run in (shell(script), shell(script))] == [
        (0, "apparmor_parser --replace\n"),
        (0, ""),
    ]
    assert "flags=(unconfined) { userns, }" in (project.root / "profile").read_text()


def test_a_bubblewrap_that_still_cannot_start_fails_the_step(shell):
    stand_ins = "bwrap() { false; }\nsudo() { cat; }\n"
    assert shell(stand_ins + ACTION_STEPS["Set up bubblewrap"]["run"]).status == 1


def test_a_flag_and_its_value_may_share_a_line(job):
    assert job.action(agent="agent.py", message="an echo", args="--model flue/echo\n--id two words") == 0
    assert "an echo" in job.summary

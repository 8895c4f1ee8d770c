import json
import subprocess
import sys

import pytest
import yaml

from tests.support.command import REPOSITORY
from tests.support.model import call, refuse, say

GITHUB, GITLAB = (REPOSITORY / "examples/ci" / name for name in ("github.yml", "gitlab.yml"))
STEPS = {step.get("name"): step for step in yaml.safe_load(GITHUB.read_text())["jobs"]["triage"]["steps"]}
JOB = yaml.safe_load(GITLAB.read_text())["triage"]

TITLE = '--help "; touch injected; echo "$(touch injected) `touch injected` %s'
BODY = "' | touch injected #\n${{ github.token }} $HOME \\n\nEOF\n::warning::pasted\n@file 你好"


@pytest.fixture(autouse=True)
def priced_model(project, model, program):
    program("jq")
    project.write("flue.config.toml", '[models."openai-compatible/scripted"]\ninput_price = 1\noutput_price = 1')
    model.script(call(("add_label", {"name": "bug"}), ("add_label", {"name": TITLE})), say(BODY))


def test_actionlint_accepts_the_workflow(program):
    command = [program("actionlint"), "-shellcheck", program("shellcheck"), GITHUB]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_gitlab_job_fits_gitlabs_schema():
    pytest.importorskip("check_jsonschema")
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci", GITLAB]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_workflow_keeps_the_issues_text_as_text(shell, project, model):
    assert not any("${{" in step.get("run", "") for step in STEPS.values())
    assert {"ISSUE", "TITLE", "BODY"} <= STEPS["Triage"]["env"].keys()
    triage = shell(STEPS["Triage"]["run"], ISSUE="7", TITLE=TITLE, BODY=BODY)
    assert (triage.status, triage.stdout, triage.stderr) == (0, "", "")
    assert model.said("user") == [f"{TITLE}\n\n{BODY}"] and "issue #7" in model.said("system")[0]

    label = shell('gh() { echo "gh $*"; }\n' + STEPS["Label"]["run"], ISSUE="7", GITHUB_STEP_SUMMARY="summary.md")
    assert label.stdout == "gh issue edit 7 --add-label bug\n"
    assert (project.root / "summary.md").read_text() == BODY + "\n"
    assert not (project.root / "injected").exists()


def gitlab(shell, project, action="open"):
    issue = {"iid": 7, "action": action, "title": TITLE, "description": BODY}
    payload = project.write("payload.json", json.dumps({"object_kind": "issue", "object_attributes": issue}))
    return shell("\n".join(JOB["script"]), TRIGGER_PAYLOAD=str(payload))


def test_the_gitlab_job_keeps_the_issues_text_as_text(shell, project, model):
    assert gitlab(shell, project, "close").status == 0 and model.requests == []
    assert gitlab(shell, project).json == {"message": BODY, "labels": ["bug"]}
    assert model.said("user") == [f"{TITLE}\n\n{BODY}"]
    assert not (project.root / "injected").exists()


def test_a_failed_run_fails_both_jobs(shell, project, model):
    model.script(refuse(401, "bad key"))
    for run in (shell(STEPS["Triage"]["run"], ISSUE="8", TITLE="A title", BODY=""), gitlab(shell, project)):
        assert run.status == 1 and "bad key" in run.stderr


@pytest.mark.parametrize("line", [STEPS["Install flue"]["run"], JOB["before_script"][-1]])
def test_flue_is_installed_from_the_source_that_is_set_and_never_by_name(shell, line):
    script = f'python() {{ echo "$*"; }}\n{line}'
    assert shell(script, FLUE_SOURCE="git+file:///flue@abc").stdout == "-m pip install git+file:///flue@abc\n"
    unset = shell(script, FLUE_SOURCE="")
    assert unset.status != 0 and unset.stdout == ""

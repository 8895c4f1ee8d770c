import csv
import json
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.batch import asked
from tests.support.command import REPOSITORY
from tests.support.github import ACTION_NAME, Job, obeyed_commands
from tests.support.model import Reply, ScriptedServer, call, refuse, say
from tests.support.workspace import needs_bubblewrap

EXAMPLES = REPOSITORY / "examples/ci"
GITLAB = EXAMPLES / "gitlab.yml"
GITLAB_JOB = yaml.safe_load(GITLAB.read_text())["triage"]

TITLE = '--help "; touch injected; echo "$(touch injected) `touch injected` %s'
BODY = "' | touch injected #\n${{ github.token }} $HOME \\n\nEOF\n::warning::pasted\n@file 你好"
ISSUE = {
    "github.event.issue.number": "7",
    "github.event.issue.title": TITLE,
    "github.event.issue.body": BODY,
    "github.token": "token",
}


def jobs_of(name):
    return yaml.safe_load((EXAMPLES / name).read_text())["jobs"]


@pytest.fixture(autouse=True)
def priced_model(project, model, program):
    program("jq")
    project.write("flue.config.toml", '[models."openai-compatible/scripted"]\ninput_price = 1\noutput_price = 1')
    model.script(call(("add_label", {"name": "bug"}), ("add_label", {"name": TITLE})), say(BODY))


def test_actionlint_accepts_the_workflows(program, project):
    """With the action as a local one, it also checks the names of the inputs and outputs."""
    shutil.copy(REPOSITORY / "action.yml", project.root)
    for example in EXAMPLES.glob("github*.yml"):
        project.write(f".github/workflows/{example.name}", example.read_text().replace(ACTION_NAME, "./"))
    command = [program("actionlint"), "-verbose", "-shellcheck", program("shellcheck")]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0 and "Linting 4 files" in done.stderr, done.stdout + done.stderr


def test_triage_keeps_the_issues_text_as_text(shell, project, model, tmp_path):
    project.write("bin/gh", '#!/bin/sh\necho "gh $*"').chmod(0o755)
    job = Job(shell, tmp_path, ISSUE, PATH=f"{project.root / 'bin'}:{project.env['PATH']}")
    assert job.run(jobs_of("github.yml")["triage"]) == 0
    assert model.said("user") == [f"{TITLE}\n\n{BODY}"] and "issue #7" in model.said("system")[0]
    assert job.log.endswith("gh issue edit 7 --add-label bug\n") and BODY in job.summary
    assert obeyed_commands(job.log) == [] and not (project.root / "injected").exists()


def test_a_failed_run_fails_triage(shell, model, tmp_path):
    model.script(refuse(401, "bad key"))
    job = Job(shell, tmp_path, ISSUE)
    assert job.run(jobs_of("github.yml")["triage"]) == 1 and "bad key" in job.log


@needs_bubblewrap
def test_the_review_sees_the_change_from_an_isolated_shell(shell, project, model, tmp_path):
    commit = "git add cart.py; git -c user.name=test -c user.email=test@example.com commit -qm change"
    shell(f"git init -q; echo 'total = 1' >cart.py; {commit}; echo 'total = 2' >cart.py; {commit}")
    model.script(call(("bash", {"command": "cat cart.py"})), say("The total is wrong."))
    # The checkout's config is not trusted, so the cost limit needs a model whose price flue knows.
    known_model = {"FLUE_MODEL": "groq/openai/gpt-oss-120b", "GROQ_BASE_URL": model.url, "GROQ_API_KEY": "test"}
    job = Job(shell, tmp_path, **known_model)
    assert job.run(jobs_of("github-review.yml")["review"]) == 0, job.log
    assert "+total = 2" in json.dumps(model.said("user")) and "total = 2" in model.said("tool")[0]
    assert "The total is wrong." in job.summary


@pytest.mark.parametrize("has_got_worse", [False, True])
def test_the_eval_gates_a_pull_request(shell, project, model, tmp_path, has_got_worse):
    labels = dict(csv.reader((project.root / "agents/evals/cases.csv").read_text().splitlines()))
    model.script(lambda request: say(labels[asked(request)]))
    lines = (EXAMPLES / "github-eval.yml").read_text().splitlines()
    make_baseline = "\n".join(line.removeprefix("#") for line in lines if line.startswith("#   "))
    assert shell(make_baseline.replace("anthropic/claude-haiku-4-5", project.env["FLUE_MODEL"])).status == 0
    if has_got_worse:
        model.script(say("bug"))
    job = Job(shell, tmp_path)
    assert job.run(jobs_of("github-eval.yml")["eval"]) == has_got_worse
    assert "VS BASELINE" in job.summary and ("clearly worse" in job.summary) == has_got_worse
    assert (tmp_path / "artifacts/report/eval.html").exists()


def ask_for_refund(shell, model, folder, euros, **env):
    """Runs the first job, and gives it with the second."""
    model.script(call(("refund", {"order": 12, "euros": euros})), say("Refunded."))
    context = {"inputs.request": "Refund order 12.", "github.run_id": "99"}
    ask = Job(shell, folder, context)
    assert ask.run(jobs_of("github-approval.yml")["ask"]) == 0
    return ask, Job(shell, folder, context | {"needs.ask.outputs.outcome": ask.outputs["outcome"]}, **env)


def test_a_call_is_approved_in_a_later_job(shell, model, tmp_path):
    ask, approve = ask_for_refund(shell, model, tmp_path, 500)
    assert '"euros": 500' in ask.summary
    shutil.rmtree(ask.temp / "store")
    job = jobs_of("github-approval.yml")["approve"]
    assert approve.holds(job["if"]) and approve.run(job) == 0
    assert json.loads(approve.outputs["envelope"])["data"] == {"refunds": [{"order": 12, "euros": 500}]}
    assert len(model.requests) == 2


def test_a_small_refund_needs_no_second_job(shell, model, tmp_path):
    _, approve = ask_for_refund(shell, model, tmp_path, 5)
    assert not approve.holds(jobs_of("github-approval.yml")["approve"]["if"])


def test_the_approving_job_does_not_run_a_second_time(shell, model, tmp_path):
    _, approve = ask_for_refund(shell, model, tmp_path, 500, GITHUB_RUN_ATTEMPT="2")
    assert (approve.run(jobs_of("github-approval.yml")["approve"]), len(model.requests)) == (1, 1)


@pytest.fixture
def gitlab_api(program):
    program("curl")
    with ScriptedServer(Reply(body={"title": TITLE, "description": BODY})) as server:
        yield server


@pytest.fixture
def gitlab(shell, project, gitlab_api):
    def run(action="open"):
        issue = {"iid": 7, "action": action, "title": "expanded", "description": "expanded"}
        payload = project.write("payload.json", json.dumps({"object_kind": "issue", "object_attributes": issue}))
        env = {"CI_API_V4_URL": gitlab_api.url, "CI_PROJECT_ID": "3", "ISSUES_TOKEN": "token"}
        return shell("\n".join(GITLAB_JOB["script"]), TRIGGER_PAYLOAD=str(payload), **env)

    return run


def test_the_gitlab_job_fits_gitlabs_schema():
    pytest.importorskip("check_jsonschema")
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci", GITLAB]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_gitlab_job_fetches_the_issue_by_its_number(gitlab, gitlab_api, project, model):
    assert gitlab().json == {"message": BODY, "labels": ["bug"]}
    assert (gitlab_api.paths, gitlab_api.headers[0]["private-token"]) == (["/v1/projects/3/issues/7"], "token")
    assert model.said("user") == [f"{TITLE}\n\n{BODY}"] and not (project.root / "injected").exists()


def test_the_gitlab_job_passes_over_a_closed_issue(gitlab, model):
    assert gitlab("close").status == 0 and model.requests == []


def test_an_issue_that_cannot_be_fetched_fails_the_gitlab_job(gitlab, gitlab_api, model):
    gitlab_api.script(refuse(404, "not found"))
    assert gitlab().status != 0 and model.requests == []


def test_a_failed_run_fails_the_gitlab_job(gitlab, model):
    model.script(refuse(401, "bad key"))
    run = gitlab()
    assert run.status == 1 and "bad key" in run.stderr


def test_gitlab_installs_flue_from_the_source_that_is_set(shell):
    script = f'python() {{ echo "$*"; }}\n{GITLAB_JOB["before_script"][-1]}'
    assert shell(script, FLUE_SOURCE="git+file:///flue@abc").stdout == "-m pip install git+file:///flue@abc\n"
    unset = shell(script, FLUE_SOURCE="")
    assert unset.status != 0 and unset.stdout == ""

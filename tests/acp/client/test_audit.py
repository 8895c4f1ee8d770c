import json

import pytest

from flue.privacy import Concealer
from tests.acp.client import scripting
from tests.support.command import finish
from tests.support.model import call, refuse, say

TOOL = """
    @agent
    def hello():
        @use_tool
        def act(text: str = "") -> str:
            if text == "break":
                pathlib.Path("audit").rename("gone")
            return text
"""
LONG = "\n".join(f"This is line {number} of a long task." for number in range(500))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_run_leaves_its_summary_its_events_and_a_line_in_the_index(project, model):
    project.agent(TOOL)
    project.write("plan.txt", "the zebra's papers")
    model.script(call(("act", {"text": "Find the zebra"})), say("Find the ", "zebra: sk-0123", "456789"))
    flags = ("--audit", "audit", "--attach-file", "plan.txt")
    envelope = project.run(*flags, message="Find the zebra", env={"A_KEY": "sk-0123456789"}).envelope
    folder = project.root / "audit" / envelope["submissionId"]
    summary, events = json.loads((folder / "run.json").read_text()), lines(folder / "events.jsonl")
    expected = {"taskLength": 14, "agent": "hello", "outcome": "completed", "errorType": None, "events": len(events)}
    assert summary.items() >= (expected | {"usage": envelope["usage"]}).items()
    assert lines(project.root / "audit/index.jsonl") == [summary]
    assert events[-1]["envelope"]["message"] == "[task]: [masked]"
    assert "zebra" not in json.dumps(events)
    assert (folder / "events.jsonl").stat().st_mode & 0o077 == 0


def test_failed_runs_are_audited_and_runs_side_by_side_share_the_index(project, model):
    model.script(refuse(400, "no"))
    runs = [project.start_run("--audit", "audit") for _ in range(3)]
    ids = {finish(process).envelope["submissionId"] for process in runs}
    index = lines(project.root / "audit/index.jsonl")
    assert {(line["submissionId"], line["errorType"]) for line in index} == {(id, "provider_error") for id in ids}


def test_code_and_each_line_of_a_batch_are_audited(project):
    coded = project.flue("code", "-m", "Find the zebra", "--json", "--audit", "audit").envelope
    batch = project.flue("batch", "agent.py", "--audit", "audit", input='{"message": "zebra"}\n{"message": "zebras"}\n')
    index = {line["submissionId"]: line["taskLength"] for line in lines(project.root / "audit/index.jsonl")}
    runs = [coded, *sorted(batch.lines, key=lambda envelope: envelope["line"])]
    assert index == {run["submissionId"]: length for run, length in zip(runs, (14, 5, 6), strict=True)}
    files = list(project.root.glob("audit/sub_*/*"))
    assert len(files) == 6 and not any("zebra" in file.read_text() for file in files)


def test_a_repeated_key_leaves_the_first_audit_alone(project):
    for _ in range(2):
        assert project.run("--audit", "audit", "--id", "a", "--key", "k").reply
    assert len(lines(project.root / "audit/index.jsonl")) == 1


def test_an_unusable_folder_is_refused_before_the_run(project, model):
    (project.root / "linked").mkdir()
    (project.root / "linked/index.jsonl").symlink_to(project.root / "agent.py")
    for folder in ("agent.py", "agent.py/below", "linked"):
        assert folder in project.run("--audit", folder).error("usage_error", "error")
    assert model.requests == []


def test_an_audit_that_breaks_costs_the_exit_status_but_not_the_envelope(project, model):
    project.agent(TOOL)
    model.script(call(("act", {"text": "break"})), say("done"))
    done = project.run("--audit", "audit", "--quiet")
    assert (done.status, done.json["message"]) == (1, "done")
    assert "the audit cannot be written" in done.stderr


@pytest.mark.parametrize(
    ("task", "text", "kept"),
    [
        ("hi", "hi, this is it: hi", "[task], this is it: [task]"),
        ("收到", "好的收到了", "好的[task]了"),
        ("n", '{"a": "x\\n"}', '{"a": "x\\n"}'),
        ("1", '{"a": 1}', '{"a": 1}'),
        ('say "é"\nnow', '{"a": "say \\"é\\"\\nnow"}', '{"a": "[task]"}'),
        ("The first line is a long one.\nShort.", "Re:\n  The first line is a long one.", "Re:\n  [task]"),
        (
            "Short.\nThe last line is a long one.",
            "You said: The last line is a long one. Yes?",
            "You said: [task] Yes?",
        ),
        (
            'Short.\nThe "last" line is a long one.',
            '{"a": "x\\nThe \\"last\\" line is a long one."}',
            '{"a": "x\\n[task]"}',
        ),
        pytest.param(LONG, f"Re:\n{LONG.splitlines()[-1]}", "Re:\n[task]", id="the last of many lines"),
    ],
)
def test_the_task_is_found_as_it_is_repeated(task, text, kept):
    assert Concealer(task)(text) == kept


def test_a_repeated_key_prints_the_task_that_the_store_does_not_have(fake):
    task = "Rename the zebra module, please.\nThen tell the zebra keeper about it."
    reply = f"You said: {task}\nA [task] is a task. Done: Then tell the zebra keeper about it."
    fake.script(scripting.say(reply))
    replies = [fake.delegate("--id", "a", "--key", "k", task=task).reply for _ in range(2)]
    assert replies == [reply, reply]
    assert len(fake.received("session/prompt")) == 1
    files = [path for path in (fake.project.root / ".flue_cache").rglob("*") if path.is_file()]
    assert files
    assert not any(b"zebra" in path.read_bytes() for path in files)

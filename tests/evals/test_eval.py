import json
import signal

import pytest

from tests.support.batch import asked, jsonl, numbered
from tests.support.command import finish, wait_until
from tests.support.evals import GOOD, PETS, POOR, cases, column, evaluate, runs
from tests.support.model import call, refuse, say

TYPED = """
    import dataclasses

    @dataclasses.dataclass
    class Verdict:
        label: str
        urgent: bool

    @agent
    def hello():
        use_result(Verdict)
        return "Triage."
"""


def test_variants_come_in_the_order_given(project):
    run = evaluate(project, *POOR, *GOOD, "--repeat", "2")
    assert (run.status, column(run, "model")) == (0, [POOR[1], GOOD[1]])
    assert (column(run, "score"), column(run, "runs"), column(run, "cost")) == ([0.5, 1], [4, 4], [0.04, 0.04])
    assert [case["scores"] for case in run.json["cases"]] == [[1, 1], [0, 1]]


def test_every_agent_and_workflow_is_tried_with_every_model(project):
    project.agent("""
        @agent
        def plain():
            return "Shout."

        @workflow
        def twice(message):
            return run(plain, run(plain, message).message).message
    """)
    run = evaluate(project, "--name", "twice", "--name", "plain", *GOOD, *POOR)
    assert column(run, "agent") == ["twice", "twice", "plain", "plain"]
    assert (column(run, "score"), column(run, "cost")) == ([1, 0.5, 1, 0.5], [0.04, 0.04, 0.02, 0.02])


def test_the_table_has_a_row_for_each_variant(project):
    head, good, poor = project.flue("eval", "agent.py", *GOOD, *POOR, input=PETS).stdout.splitlines()
    assert head.split()[:3] == ["AGENT", "MODEL", "SCORE"]
    assert " ".join(good.split()).startswith("hello openai-compatible/good 100% 29% to 100% 2 0 $0.0200")
    assert poor.endswith("-50 points, within noise")


def test_a_variant_without_a_model_names_the_one_that_answered(project):
    assert column(evaluate(project), "model") == ["openai-compatible/scripted"]


def test_cases_with_one_id_still_get_a_conversation_each(project, model):
    rows = [{"message": word, "id": "same", "key": "same", "expected": "x"} for word in ("cat", "dog")]
    run = evaluate(project, "--repeat", "2", input=jsonl(*rows))
    assert len({one["id"] for one in runs(run)}) == 4
    assert [len(request["messages"]) for request in model.requests] == [2] * 4


def test_the_model_never_sees_what_is_expected(project, model):
    run = evaluate(project, "-m", "{Word}", input="Word;Expected\ncat;HUSH\n")
    assert run.json["cases"][0]["expected"] == "HUSH"
    assert model.said("user") == ["cat"] and "HUSH" not in json.dumps(model.requests)


def test_an_agent_cannot_read_the_file_of_cases(project, model):
    project.agent("""
        @agent
        def hello():
            use_sandbox(local())
            return "Look around."
    """)
    project.write("cases.jsonl", jsonl({"message": "cat", "expected": "HUSH"}))
    model.script(call(("read", {"path": "cases.jsonl"}), ("grep", {"pattern": "expected"})), say("no idea"))
    evaluate(project, "--input", "cases.jsonl", input=None)
    assert len(model.said("tool")) == 2 and "HUSH" not in json.dumps(model.requests)


def test_a_tables_cell_is_read_as_json_for_a_typed_result(project, model):
    project.agent(TYPED)
    model.script(lambda request: call(("finish", {"label": "bug", "urgent": True})))
    table = 'message,expected\na,"{""label"": ""bug""}"\nb,"{""urgent"": false}"\n'
    assert [one["score"] for one in runs(evaluate(project, input=table))] == [1, 0]


def test_a_cell_of_broken_json_is_an_error(project, model):
    project.agent(TYPED)
    model.script(lambda request: call(("finish", {"label": "bug", "urgent": True})))
    run = evaluate(project, input="message,expected\na,{'label': 'bug'}\n")
    assert run.status == 1 and "not valid JSON" in runs(run)[0]["error"]["message"]


def test_a_failed_run_scores_zero(project, model):
    model.script(lambda request: refuse(400, "no dogs") if asked(request) == "dog" else say("CAT"))
    run = evaluate(project)
    assert (run.status, column(run, "score"), column(run, "failures")) == (0, [0.5], [1])
    assert "line 2 · hello · provider_error" in run.stderr


def test_a_variant_that_completes_no_run_fails_the_eval(project):
    run = evaluate(project, *GOOD, "--model", "nobody/nothing")
    assert (run.status, run.json["problems"]) == (1, ["hello · nobody/nothing completed no run"])


@pytest.mark.parametrize(("minimum", "status"), [("0.1", 0), ("0.11", 1)])
def test_the_minimum_score_is_inclusive(project, minimum, status):
    run = evaluate(project, *POOR, "--min-score", minimum, input=cases("cat", *numbered(9)))
    assert (run.status, run.json["passed"]) == (status, not status)


def test_one_budget_holds_for_all_variants(project, model):
    run = evaluate(project, *GOOD, *POOR, "--max-cost", "0.04", "--concurrency", "1", input=cases(*numbered(5)))
    assert (run.status, len(model.requests)) == (1, 4)
    assert (column(run, "runs"), column(run, "cutShort"), column(run, "score")) == ([2, 2], [3, 3], [1, 0])
    assert "cut short by the budget" in run.stderr


def test_a_budget_that_is_spent_exactly_cuts_nothing_short(project):
    assert evaluate(project, "--max-cost", "0.02").status == 0


def test_a_signal_gives_no_report(project, model):
    model.script(say("late", delay=60))
    project.write("cases.jsonl", PETS)
    process = project.start("eval", "agent.py", "--input", "cases.jsonl", "--json", "--html", "eval.html")
    wait_until(lambda: model.requests)
    process.send_signal(signal.SIGINT)
    assert finish(process).envelope["outcome"] == "aborted"
    assert not (project.root / "eval.html").exists()


@pytest.mark.parametrize(
    ("flags", "input", "words"),
    [
        ((), "", "holds no case"),
        ((), PETS + "{broken\n", "line 3 of stdin is not a case"),
        ((), PETS + jsonl("bird"), 'line 3 of stdin has no "expected"'),
        (("-m", "{expected}"), PETS, "would show the model"),
        (("--html", "agent.py"), PETS, "would overwrite"),
        (("--junit", "agent.py/junit.xml"), PETS, "not a file that can be written"),
        (("--min-score", "90"), PETS, "--min-score"),
        (("--min-score", "nan"), PETS, "--min-score"),
        (("--scorers", "agent.py"), PETS, "has no scorer"),
        (("--baseline", "agent.py"), PETS, "not an eval's report"),
    ],
)
def test_a_mistake_is_refused_before_any_model_is_called(project, model, flags, input, words):
    assert words in evaluate(project, *flags, input=input).error("usage_error")
    assert model.requests == []


@pytest.mark.parametrize(("failure", "status"), [(refuse(401, "bad key"), 1), (say("cut", finish="content_filter"), 0)])
def test_a_variant_is_not_measured_if_most_runs_fail_outside_the_agent(project, model, failure, status):
    model.script(lambda request: say("CAT") if asked(request) == "cat" else failure)
    run = evaluate(project, input=cases("cat", "dog", "bird"))
    assert (run.status, column(run, "failures"), "was not measured" in run.stderr) == (status, [2], bool(status))


def test_text_that_is_expected_of_an_object_gets_one_hint(project, model):
    project.agent(TYPED)
    model.script(lambda request: call(("finish", {"label": "bug", "urgent": True})))
    assert evaluate(project, input="message,expected\na,bug\nb,bug\n").stderr.count("name the field") == 1

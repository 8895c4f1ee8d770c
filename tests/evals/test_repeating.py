import threading

import pytest

from tests.support.batch import asked, jsonl, numbered
from tests.support.command import wait_until
from tests.support.evals import GOOD, JUDGED, POOR, cases, column, evaluate
from tests.support.model import call, refuse, say

KEY = ("--key", "nightly")


def test_a_killed_eval_pays_for_nothing_twice(project, model):
    project.agent(JUDGED.replace("return run(", 'return run(judge, f"{result.message}?") and run('))
    project.write("cases.jsonl", cases(*numbered(4)))
    answered = []
    reached = threading.Event()
    killed = threading.Event()

    def reply(request):
        if asked(request) == "Is M3 right?" and not killed.is_set():  # the second judge of its scorer
            reached.set()
            killed.wait(60)
        else:
            answered.append(asked(request))
        return say("yes" if request["model"] == "judge" else asked(request).upper())

    model.script(reply)
    flags = ("--input", "cases.jsonl", "--concurrency", "1", *KEY)
    process = project.start("eval", "agent.py", *flags)
    wait_until(reached.is_set, 60)
    process.kill()
    process.wait()
    killed.set()

    run = evaluate(project, *flags, input=None)
    assert (run.status, column(run, "score"), column(run, "judgeCost")) == (0, [1], [0.08])
    assert len(answered) == len(set(answered)) == 12


def test_a_repeat_gives_the_same_report_for_free(project, model):
    project.agent(JUDGED)
    first = evaluate(project, *KEY, "--repeat", "2", input=cases("cat", "cat"))
    again = evaluate(project, *KEY, "--repeat", "2", input=cases("cat", "cat"))
    assert (again.json, len(model.requests)) == (first.json, 8)


def test_a_repeat_runs_only_the_cases_variants_and_repeats_that_are_new(project, model):
    evaluate(project, *KEY, *GOOD)
    run = evaluate(project, *KEY, *POOR, *GOOD, "--repeat", "2", input=cases("bird", "dog", "cat"))
    assert (column(run, "runs"), len(model.requests)) == ([6, 6], 12)


def test_an_edited_scorer_scores_the_stored_runs_anew(project, model):
    project.agent(JUDGED)
    assert column(evaluate(project, *KEY), "score") == [1]
    project.agent(JUDGED.replace('== "yes"', '== "no"'))
    assert column(evaluate(project, *KEY), "score") == [0]
    assert [request["model"] for request in model.requests].count("scripted") == 2


def test_an_edit_to_a_module_that_a_scorer_imports_scores_anew(project):
    project.agent("import rules\n@scorer\ndef rule(result, case):\n    return rules.SCORE", "scorers.py")
    for score in (0.5, 0.25):
        project.write("rules.py", f"SCORE = {score}")
        assert column(evaluate(project, *KEY, "--scorers", "scorers.py"), "score") == [score]


def test_an_edited_expected_answer_is_scored_anew(project, model):
    project.agent("@scorer\ndef exact(result, case):\n    return result.message == case.expected", "scorers.py")
    for expected, score in (("cat", 0), ("CAT", 1)):
        run = evaluate(project, *KEY, "--scorers", "scorers.py", input=jsonl({"message": "cat", "expected": expected}))
        assert column(run, "score") == [score]
    assert len(model.requests) == 1


def test_an_edited_agent_is_not_given_the_old_answers(project):
    project.agent(JUDGED)
    evaluate(project, *KEY)
    project.agent(JUDGED.replace("Shout.", "Whisper."))
    assert "the agent file has changed" in evaluate(project, *KEY).error("invalid_request")
    assert evaluate(project, *KEY, "--keep-completed").status == 0


def test_a_dry_run_does_not_use_up_the_key(project):
    project.agent(JUDGED)
    assert column(evaluate(project, *KEY, env={"FLUE_MODEL": "flue/echo"}), "score") == [0]
    assert column(evaluate(project, *KEY), "score") == [1]


def test_a_judge_is_replayed(project, model):
    project.agent(JUDGED)
    evaluate(project, "--record", "eval.jsonl")
    run = evaluate(project, "--replay", "eval.jsonl")
    assert (column(run, "score"), len(model.requests)) == ([1], 4)


def test_each_model_is_replayed_with_its_own_answers(project):
    evaluate(project, *GOOD, *POOR, "--record", "eval.jsonl", "--concurrency", "1")
    assert column(evaluate(project, *POOR, *GOOD, "--replay", "eval.jsonl"), "score") == [0.5, 1]


@pytest.mark.parametrize("edited", ["cat", "dog"])
def test_an_edited_prompt_file_is_not_given_the_old_answers(project, edited):
    project.agent("@agent\ndef hello():\n    return open(use_delivery().text).read()")
    for name in ("cat", "dog"):
        project.write(name, "Shout.")
    evaluate(project, *KEY)
    project.write(edited, "Whisper.")
    assert "instructions have changed" in evaluate(project, *KEY).error("invalid_request")
    assert evaluate(project, *KEY, "--keep-completed").status == 0


def test_every_repeat_reports_the_cost_of_all_attempts(project, model):
    project.agent("@agent\ndef hello():\n    use_tool(tool(name='look')(lambda: 'seen'))")
    model.script(call("look"), refuse(400, "not now"), say("CAT"))
    costs = [column(evaluate(project, *KEY, input=cases("cat")), "cost") for _ in range(3)]
    assert costs == [[0.01], [0.02], [0.02]]

import pytest

from tests.support.batch import jsonl
from tests.support.command import HELLO
from tests.support.evals import GOOD, JUDGED, POOR, cases, column, evaluate, runs
from tests.support.model import call, refuse, say


def scorers(project, source):
    project.agent(source, "scorers.py")
    return "--scorers", "scorers.py"


def test_a_runs_score_is_the_mean_of_its_scorers(project):
    project.agent(HELLO + "\n    @scorer\n    def exact(result, case):\n        return result.reply == case.expected")
    flags = scorers(project, "@scorer\nasync def half(result, case):\n    return 0.5")
    run = evaluate(project, *POOR, *flags)
    assert (column(run, "score"), column(run, "scorers")) == ([0.5], [{"exact": 0.5, "half": 0.5}])
    assert [one["score"] for one in runs(run)] == [0.75, 0.25]


def test_a_scorer_needs_no_expected_answer(project):
    flags = scorers(project, "@scorer\ndef short(result, case):\n    return len(result.message) <= case.meta['most']")
    rows = [{"message": "cat", "meta": {"most": most}} for most in (2, 3)]
    assert [one["score"] for one in runs(evaluate(project, *flags, input=jsonl(*rows)))] == [0, 1]


@pytest.mark.parametrize("store", [(), ("--no-store",)])
def test_a_scorer_gets_the_typed_result_with_the_calls(project, model, store):
    project.agent("""
        import datetime

        @agent
        def hello():
            @use_tool
            def today():
                return "Monday"

            use_result(datetime.date)
            return "Give the date."

        @scorer
        def looked(result, case):
            return result.result.isoformat() == case.expected and result.calls[0].result == "Monday"
    """)
    model.script(call("today"), call(("finish", {"value": "2027-01-04"})))
    assert column(evaluate(project, *store, input="message,expected\nWhen?,2027-01-04\n"), "score") == [1]


@pytest.mark.parametrize("value", ["None", "'yes'", "7", "-0.1", "float('nan')", "[True]", "1 / 0", "sys.exit(0)"])
def test_a_scorer_that_raises_or_returns_nonsense_fails_the_eval(project, value):
    run = evaluate(project, *scorers(project, f"@scorer\ndef odd(result, case):\n    return {value}"))
    assert (run.status, column(run, "score"), column(run, "scorerErrors")) == (1, [0], [2])
    assert runs(run)[0]["error"]["message"].startswith("the scorer odd ")


def test_a_scorer_that_hangs_is_stopped_by_the_timeout(project):
    flags = scorers(project, "@scorer\ndef slow(result, case):\n    time.sleep(100)")
    run = evaluate(project, *flags, "--model", "flue/echo", "--timeout", "2", input=cases("cat"))
    assert run.status == 1 and "the scorers took too long" in run.stderr


def test_a_scorer_may_return_a_numpy_bool(project):
    pytest.importorskip("numpy")
    flags = scorers(project, "import numpy\n@scorer\ndef close(result, case):\n    return numpy.isclose(1, 1)")
    assert column(evaluate(project, *flags), "score") == [1]


def test_a_scorer_with_the_wrong_parameters_is_refused_at_once(project, model):
    run = evaluate(project, *scorers(project, "@scorer\ndef odd(result):\n    return True"))
    assert "(result, case)" in run.error("module_load_failed") and model.requests == []


def test_a_failed_run_is_not_given_to_the_scorers(project, model):
    model.script(refuse(400, "no"))
    run = evaluate(project, *scorers(project, "@scorer\ndef kind(result, case):\n    return True"))
    assert column(run, "score") == [0]


def test_a_judge_keeps_its_own_model(project, model):
    project.agent(JUDGED)
    run = evaluate(project, *GOOD)
    assert sorted(request["model"] for request in model.requests) == ["good", "good", "judge", "judge"]
    assert (column(run, "score"), column(run, "cost"), column(run, "judgeCost")) == ([1], [0.02], [0.02])
    assert "$0.0400" in run.stderr


def test_a_judge_without_a_model_has_the_projects_default(project, model):
    project.agent(JUDGED.replace('use_model("openai-compatible/judge")', "pass"))
    evaluate(project, *GOOD, input=cases("cat"))
    assert [request["model"] for request in model.requests] == ["good", "scripted"]


@pytest.mark.parametrize(("flags", "env"), [(("--model", "flue/echo"), {}), ((), {"FLUE_MODEL": "flue/echo"})])
def test_a_dry_run_calls_no_judge(project, model, flags, env):
    project.agent(JUDGED)
    assert evaluate(project, *flags, env=env).status == 0
    assert model.requests == []


def test_a_judge_is_kept_in_the_evals_store(project):
    project.agent(JUDGED)
    evaluate(project, "--db", "eval.db", input=cases("cat"))
    assert "scorers" in project.flue("list", "--db", "eval.db").stdout
    assert list(project.root.rglob("*.db")) == [project.root / "eval.db"]


def test_a_judge_spends_from_the_evals_budget(project, model):
    project.agent(JUDGED)
    run = evaluate(project, "--max-cost", "0.03", "--concurrency", "1")
    assert (run.status, len(model.requests)) == (1, 3)
    assert [one["status"] for one in runs(run)] == ["scored", "cut_short"]


def test_a_judge_that_fails_is_the_scorers_error(project, model):
    project.agent(JUDGED)
    model.script(say("CAT"), refuse(401, "bad key"))
    run = evaluate(project, input=cases("cat"))
    assert (run.status, runs(run)[0]["status"]) == (1, "scorer_error")
    assert "bad key" in run.stderr

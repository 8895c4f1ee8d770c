import pytest

from tests.support.batch import asked, numbered
from tests.support.evals import GOOD, POOR, cases, column, evaluate
from tests.support.model import refuse, say

CASES = cases(*numbered(10))
BASELINE = ("--baseline", "main.json")


@pytest.fixture(autouse=True)
def baseline(project, models):
    return project.write("main.json", evaluate(project, *GOOD, input=CASES).stdout)


def miss(model, count):
    model.script(lambda request: say("?" if asked(request) in numbered(count) else asked(request).upper()))


def test_a_clear_drop_fails_the_eval(project, model):
    miss(model, 6)
    run = evaluate(project, *GOOD, *BASELINE, input=CASES)
    assert run.status == 1 and "clearly worse than in the baseline: -60 points on 10 paired cases" in run.stderr


def test_repeats_do_not_turn_a_drop_on_two_cases_into_a_clear_one(project, model):
    project.write("main.json", evaluate(project, *GOOD, "--repeat", "5", input=CASES).stdout)
    miss(model, 2)
    run = evaluate(project, *GOOD, *BASELINE, "--repeat", "5", input=CASES)
    assert (run.status, column(run, "versusBaseline")[0]["verdict"]) == (0, "unclear")


def test_cases_are_paired_whatever_their_order(project):
    run = evaluate(project, *GOOD, *BASELINE, input=cases("new", *reversed(numbered(7))))
    assert column(run, "versusBaseline")[0]["cases"] == 7
    assert "compared with the baseline on 7 of 8 cases" in run.stderr


def test_a_replaced_model_is_compared_with_the_only_variant(project):
    assert evaluate(project, *POOR, *BASELINE, input=CASES).status == 1


def test_an_added_variant_is_not_held_to_anothers_baseline(project):
    run = evaluate(project, *GOOD, *POOR, *BASELINE, input=CASES)
    assert (run.status, column(run, "versusBaseline")[1]) == (0, None)
    assert column(run, "versusFirst")[1]["verdict"] == "worse"


def test_a_baseline_with_none_of_the_variants_fails_the_eval(project):
    project.write("main.json", evaluate(project, *GOOD, *POOR).stdout)
    run = evaluate(project, *BASELINE)
    assert run.status == 1 and "no variant could be compared" in run.stderr


def test_a_baseline_of_other_cases_is_refused(project):
    assert "none of these cases" in evaluate(project, *BASELINE).error("usage_error")


def test_a_baseline_that_powershell_saved_is_read(project, baseline):
    baseline.write_bytes(baseline.read_text().encode("utf-16"))
    assert column(evaluate(project, *GOOD, *BASELINE, input=CASES), "versusBaseline")[0]["cases"] == 10


def test_an_edited_template_keeps_its_cases(project):
    table = "word,expected\n" + "".join(f"{word},{word.upper()}\n" for word in numbered(6))
    project.write("main.json", evaluate(project, "-m", "{word}", input=table).stdout)
    run = evaluate(project, "-m", "Please: {word}", *BASELINE, input=table)
    assert column(run, "versusBaseline")[0]["verdict"] == "worse"


def test_an_added_column_keeps_the_cases(project):
    project.write("main.json", evaluate(project, "-m", "{word}", input="word,expected\ncat,CAT\ncat,CAT\n").stdout)
    run = evaluate(project, "-m", "{word}", *BASELINE, input="word,expected,by\ncat,CAT,a\ncat,CAT,b\n")
    assert column(run, "versusBaseline")[0]["cases"] == 2


def go_down_for(model, count):
    model.script(
        lambda request: refuse(401, "no") if asked(request) in numbered(count) else say(asked(request).upper())
    )


@pytest.mark.parametrize(
    ("flags", "failures", "words"),
    [(GOOD, 10, "has no run that was"), (GOOD, 9, "was not measured"), (("--model", "flue/echo"), 0, "a dry run")],
)
def test_a_baseline_that_could_show_no_drop_is_refused(project, model, flags, failures, words):
    go_down_for(model, failures)
    project.write("main.json", evaluate(project, *flags, input=CASES).stdout)
    calls = len(model.requests)
    assert words in evaluate(project, *BASELINE, input=CASES).error("usage_error")
    assert len(model.requests) == calls


def test_a_dry_run_may_be_compared_with_a_dry_run(project):
    dry = {"FLUE_MODEL": "flue/echo"}
    project.write("main.json", evaluate(project, env=dry).stdout)
    assert evaluate(project, *BASELINE, env=dry).status == 0


def test_the_providers_failures_in_a_baseline_are_left_out(project, model):
    go_down_for(model, 4)
    project.write("main.json", evaluate(project, *GOOD, input=CASES).stdout)
    miss(model, 0)
    (comparison,) = column(evaluate(project, *GOOD, *BASELINE, input=CASES), "versusBaseline")
    assert (comparison["cases"], comparison["difference"]) == (6, 0)

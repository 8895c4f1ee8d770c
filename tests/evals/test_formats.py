from xml.etree import ElementTree

import pytest

from tests.history.browser import CHROMIUM, chromium
from tests.support.batch import asked, jsonl, numbered
from tests.support.evals import GOOD, POOR, cases, evaluate
from tests.support.model import refuse, say

MARKUP = '</div><script>document.title = "ran"</script><img src="http://127.0.0.1:9/x"> {{ 7 * 7 }} ]]> &amp;'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def show(project, browser):
    def open_report(*flags, input, **view):
        evaluate(project, *flags, "--html", "out/eval.html", input=input)
        browser.open(project.root / "out/eval.html", **view)

    return open_report


def test_the_page_puts_the_variants_side_by_side(show, browser):
    show(*GOOD, *POOR, input=cases("cat", "dog"))
    assert browser.each(".score") == ["100%", "50%"]
    assert browser.each(".case", "[...e.querySelectorAll('.message, .reply')].map(e => e.textContent)") == [
        ["dog", "DOG", "CAT"],
        ["cat", "CAT", "CAT"],
    ]


def test_the_chart_places_a_variant_by_its_score_and_cost(show, browser, project):
    prices = '[models."openai-compatible/{}"]\ninput_price = {}\noutput_price = 0\n'
    project.write("flue.config.toml", prices.format("good", 9) + prices.format("poor", 1))
    show(*GOOD, *POOR, input=cases("cat", "dog"))
    good, poor = browser.each(".point circle", "e.getBoundingClientRect().toJSON()")
    assert good["x"] > poor["x"] + 100 and good["y"] < poor["y"] - 100


def test_equal_variants_do_not_hide_each_other_in_the_chart(show, browser):
    show(*GOOD, *POOR, input=cases("cat"))
    good, poor = browser.each(".point circle", "e.getBoundingClientRect().x")
    assert 15 < poor - good < 30


def test_the_chart_uses_time_where_a_price_is_unknown(show, browser):
    show("--model", "openai-compatible/unpriced", input=cases("cat"))
    assert "Time of a run, since a price is unknown" in browser.each("svg text")


def test_a_filter_hides_the_other_cases(show, browser):
    show(*GOOD, *POOR, input=cases("cat", "dog"))
    browser.evaluate("document.querySelector('[value=differs]').click()")
    assert browser.each(".case", "e.checkVisibility()") == [True, False]


def test_text_stays_text_on_the_page(show, browser, model):
    model.script(say(MARKUP))
    show(input=jsonl({"message": MARKUP, "expected": MARKUP, "id": MARKUP}))
    assert browser.each(".message, .expected code, .reply") == [MARKUP] * 3
    assert browser.each("script, img") == []
    assert {event["request"]["url"][:5] for event in browser.seen("Network.requestWillBeSent")} <= {"file:", "data:"}


def test_the_page_fits_a_phone(show, browser):
    show(*GOOD, *POOR, input=cases("x" * 500), width=380, scheme="dark")
    assert browser.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_long_evals_page_keeps_the_missed_cases(project):
    project.tune("flue.evals.formats.page", MOST_CASES=2)
    rows = cases(*numbered(5)) + jsonl({"message": "the last", "expected": "other"})
    evaluate(project, "--html", "eval.html", input=rows)
    page = (project.root / "eval.html").read_text()
    assert "the last" in page and "This page has 2 of the cases" in page


def test_junit_has_a_suite_for_each_variant(project, model):
    replies = {"cat": say("CAT"), "dog": say(f"{MARKUP}\x00\ufffe"), "bird": refuse(400, "no birds")}
    model.script(lambda request: replies[asked(request)])
    evaluate(project, *GOOD, *POOR, "--junit", "junit.xml", input=cases(*replies))
    good, poor = ElementTree.parse(project.root / "junit.xml").getroot()
    assert [poor.get(name) for name in ("name", "tests", "failures", "errors")] == [f"hello · {POOR[1]}", "3", "1", "1"]
    assert [[child.tag for child in test] for test in good] == [[], ["failure"], ["error"]]
    assert MARKUP in good[1][0].text


def test_junit_fails_with_the_eval_though_no_case_does(project):
    evaluate(project, "--max-cost", "0.01", "--concurrency", "1", "--junit", "junit.xml")
    (failure,) = ElementTree.parse(project.root / "junit.xml").iter("failure")
    assert "cut short by the budget" in failure.get("message")

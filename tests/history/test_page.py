import base64

import pytest

from tests.history.browser import CHROMIUM, chromium
from tests.history.scenes import KEEPER, PIXEL, PRICES, crash, script_delegation, send
from tests.support.model import call, say

MARKUP = "</p></pre></title>\"'><script>document.title='ran'</script><img src=missing.png>{{ 7 * 7 }}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH; .ci/services/chromium.sh installs it")
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


def page_of(project, id="c", **options):
    written = project.flue("show", id, "--html", "out/page.html", **options)
    assert (written.status, written.stdout) == (0, ""), written
    return project.root / "out/page.html"


def test_the_page_holds_the_transcript_a_timeline_and_each_turns_cost(project, model, browser):
    project.agent(KEEPER)
    project.write("flue.config.toml", PRICES)
    project.write("dot.png", base64.b64decode(PIXEL))
    script_delegation(model)
    project.run("--id", "c", "--attach-image", "dot.png", message="Why?")
    browser.open(page := page_of(project))

    assert browser.each("article > * > .text") == ["Why?", "First a note.", "It is the moon."]
    assert browser.each(".nested .text") == ["Find out about tides.", "The moon does it."]
    assert browser.each("img", "e.naturalWidth") == [1]
    assert browser.each("tbody td:nth-child(7)") == ["$0.0200"] * 5
    assert browser.each("dd")[0] == "$0.1000"
    assert browser.each(".lanes > span") == ["model", "tools", "↳ model", "↳ tools"]
    assert browser.each("a", "!!document.querySelector(e.hash)") == [True] * (5 + 3 + 5)

    assert browser.each(".nested pre", "e.checkVisibility()") == [False, False]
    browser.evaluate("document.querySelector('.nested summary').click()")
    assert browser.each(".nested pre", "e.checkVisibility() && e.textContent") == ["tides", "facts on tides"]
    requested = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert {url for url in requested if not url.startswith("data:")} == {page.as_uri()}
    assert browser.seen("Log.entryAdded") == []


def test_bars_stand_where_the_time_went_and_overlapping_ones_take_a_row_each(project, model, browser):
    project.agent("""
        import threading
        both = threading.Barrier(2)

        @tool(read_only=True)
        def meet() -> str:
            both.wait()
            time.sleep(0.05)
            return "met"

        @agent
        def pair():
            use_tool(meet)
    """)
    model.script(call("meet", "meet"), say("done"))
    project.run("--id", "c")
    browser.open(page_of(project))
    box = "e.getBoundingClientRect().toJSON()"
    (first, last), (one, other) = browser.each(".bar.model", box), browser.each(".bar.executed", box)
    assert one["top"] != other["top"]
    assert first["left"] < one["left"] < other["right"] <= last["left"] + 1
    assert browser.each("dd")[0] == "unknown"


def test_markup_from_anyone_stays_text_and_fits_a_phone(project, model, browser):
    project.agent(KEEPER)
    model.script(call(("note", {"text": MARKUP}), (MARKUP, {MARKUP: "\ud800"}), "broken"), say(MARKUP, "w" * 500))
    project.run("--id", MARKUP, "--data", '"<b>"', message=f"{MARKUP} hunter2hunter2")
    browser.open(page := page_of(project, MARKUP, env={"MY_TOKEN": "hunter2hunter2"}), width=360)
    assert browser.evaluate("document.title") == f"keeper · {MARKUP}"
    assert browser.each("script, img") == []
    assert browser.each(".text") == [f"{MARKUP} [masked]", MARKUP + "w" * 500]
    assert (
        browser.each(".call.failed > details > pre", "e.checkVisibility() && e.textContent")[-1]
        == "ValueError: no luck"
    )
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    assert "hunter2" not in page.read_text()


def test_an_interrupted_run_is_legible_in_light_and_dark(project, model, browser):
    crash(project, model, "--id", "c")
    page, backgrounds = page_of(project), []
    for scheme in ("light", "dark"):
        browser.open(page, scheme=scheme)
        (background,) = browser.each("article", "getComputedStyle(e).backgroundColor")
        for colour in set(browser.each("article :is(.text, .quiet, .pill, b, strong)", "getComputedStyle(e).color")):
            darker, lighter = sorted(map(luminance, (colour, background)))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5
        backgrounds.append(luminance(background))
        (project.root / f"{scheme}.png").write_bytes(browser.screenshot())
    assert backgrounds[0] > 0.8 > 0.1 > backgrounds[1]
    assert browser.each(".pill") == ["interrupted"] * 3


def luminance(colour):
    channels = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_the_page_can_go_to_stdout_and_never_over_the_store(in_project):
    send("c", db="x.db")
    show = ("show", "c", "--db", "x.db", "--html")
    assert "store itself" in in_project.flue(*show, "x.db", "--json").error("usage_error")
    assert "cannot write" in in_project.flue(*show, "agent.py/page.html", "--json").error("usage_error")
    for stdout in ("-", "/dev/stdout"):
        assert in_project.flue(*show, stdout).stdout.startswith("<!doctype html>")


def test_a_reply_is_markdown_that_loads_and_runs_nothing(project, model, browser):
    links = "[web](https://example.com/a) [script](javascript:alert(1)) [file](file:///etc/passwd)"
    model.script(say(f"**Bold** <i>raw</i> {links} ![picture](https://example.com/b.png)\n\n- one\n- `two`"))
    project.run("--id", "c")
    browser.open(page_of(project))
    assert browser.each(".markdown :is(strong, li, i, img)") == ["Bold", "one", "two"]
    assert browser.each(".markdown a", "e.href") == ["https://example.com/a", "https://example.com/b.png"]


def test_an_edit_is_an_open_diff(project, model, browser):
    project.agent("@agent\ndef worker():\n    use_sandbox(local())\n")
    project.write("a.html", "same\n<old>\n")
    model.script(call(("edit", {"path": "a.html", "old_text": "same\n<old>", "new_text": "same\n<new>"})), say("done"))
    project.run("--id", "c")
    browser.open(page_of(project))
    lines = browser.each(".diff span", "e.checkVisibility() && [e.className, e.textContent]")
    assert lines == [["same", " same"], ["removed", "-<old>"], ["added", "+<new>"]]

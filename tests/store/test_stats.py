from tests.history.scenes import PRICES, TURN_COST, send
from tests.support.databases import sql
from tests.support.model import refuse, say

MIDNIGHT = 1_800_057_600  # 2027-01-16 UTC


def test_sums_agree_with_the_envelopes(stored, model):
    stored.write("flue.config.toml", PRICES)
    model.script(say("a"), say("b"), say("cut", finish="length"), refuse(401, "no"))
    results = [send("a"), send("a"), send("b", name="second"), send("c"), send("d", model="flue/echo")]
    report = stored.flue("stats", "--json").json
    total = report["total"]
    assert total["outcomes"] == {"completed": 3, "failed": 2, "aborted": 0, "interrupted": 0, "running": 0}
    assert (total["inputTokens"], total["outputTokens"], total["cost"]) == (300, 30, 3 * TURN_COST)
    assert total["seconds"] == round(sum(result.usage.seconds for result in results), 3)
    assert [(row["agent"], row["submissions"]) for row in report["byAgent"]] == [("hello", 4), ("second", 1)]
    assert [row["cost"] for row in report["byModel"]] == [0, 3 * TURN_COST]
    assert stored.flue("stats", "--json", "--name", "second").json["total"]["cost"] == TURN_COST


def test_a_day_ends_at_midnight_utc(stored):
    for name, at in (("before", MIDNIGHT - 0.1), ("after", MIDNIGHT + 0.1)):
        send("c", name=name)
        sql(stored.env["FLUE_DB"], f"UPDATE flue_submissions SET started_at = {at} WHERE agent = '{name}'")
    report = stored.flue("stats", "--json", "--by", "day", env={"TZ": "Asia/Tokyo"}).json
    assert list(report) == ["total", "byDay"]
    assert [row["day"] for row in report["byDay"]] == ["2027-01-15", "2027-01-16"]
    since = stored.flue("stats", "--json", "--since", "2027-01-16T09:00+09:00").json
    assert [row["agent"] for row in since["byAgent"]] == ["after"]


def test_an_unknown_cost_is_never_shown_as_zero(in_project):
    in_project.write("flue.config.toml", PRICES)
    send("a")
    send("b", model="openai-compatible/unpriced")
    send("c", model="openai-compatible/unpriced", name="mixed")
    send("d", model="flue/echo", name="mixed")
    report = in_project.flue("stats", "--json").json
    assert [report["total"][key] for key in ("cost", "knownCost", "unpriced")] == [None, TURN_COST, 2]
    shown = in_project.flue("stats")
    rows = {line.split()[0]: line for line in shown.stdout.splitlines() if line}
    assert "≥$0.0200" in rows["total"]
    assert "unknown" in rows["openai-compatible/unpriced"]
    assert "unknown" in rows["mixed"]
    assert "$0.00" in rows["flue/echo"]
    assert "2 of 4 runs is unknown" in shown.stderr

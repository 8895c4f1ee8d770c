import pytest

from tests.history.scenes import PRICES, TURN_COST, crash, release, send, start_hanging
from tests.support.command import finish, wait_until
from tests.support.databases import sql
from tests.support.model import refuse


def ids(project, *flags):
    return [row["id"] for row in project.flue("list", "--json", *flags).json]


def test_conversations_come_most_recently_used_first(stored):
    stored.write("flue.config.toml", PRICES)
    first = send("a", "What is\nthe time?")
    send("b")
    send("a", "again")
    rows = stored.flue("list", "--json").json
    assert [row["id"] for row in rows] == ["a", "b"]
    assert rows[0].pop("createdAt") <= rows[0].pop("updatedAt")
    assert rows[0] == {
        "id": "a",
        "agent": "hello",
        "uid": first.uid,
        "title": "What is the time?",
        "model": "openai-compatible/scripted",
        "outcome": "completed",
        "submissions": 2,
        "cost": 2 * TURN_COST,
    }


def test_filters_narrow_the_list(stored, model):
    send("old", "100% sure")
    sql(stored.env["FLUE_DB"], "UPDATE flue_conversations SET updated_at = 1600000000")
    send("other", "100 times", name="second", model="flue/echo")
    model.script(refuse(401, "no"))
    send("bad")
    assert ids(stored, "--name", "hello", "--since", "1h") == ["bad"]
    assert ids(stored, "--until", "2020-09-14") == ["old"]
    assert ids(stored, "--model", "flue/echo") == ["other"]
    assert ids(stored, "--outcome", "failed") == ["bad"]
    assert ids(stored, "--search", "0% S") == ["old"]
    assert ids(stored, "--search", "%' OR '") == []


def test_rows_are_never_left_out_silently(in_project):
    for number in range(52):
        send(f"c{number}", model="flue/echo")
    shown = in_project.flue("list")
    assert len(shown.stdout.splitlines()) == 1 + 50
    assert "latest 50 of 52; --all" in shown.stderr
    everything = in_project.flue("list", "--all")
    assert (len(everything.stdout.splitlines()), everything.stderr) == (1 + 52, "")
    assert len(ids(in_project)) == 52
    limited = in_project.flue("list", "--json", "--limit", "2", "--outcome", "completed")
    assert [row["id"] for row in limited.json] == ["c51", "c50"]
    assert "latest 2 of 52" in limited.stderr


def test_a_live_run_is_told_from_a_dead_one(stored, model):
    crash(stored, model, "--id", "dead")
    wait_until(lambda: ids(stored, "--outcome", "interrupted") == ["dead"])  # a server takes a moment to notice
    live = start_hanging(stored, model, "--id", "live")
    rows = stored.flue("list", "--json").json
    assert [(row["outcome"], row["cost"]) for row in rows] == [("running", None), ("interrupted", None)]
    outcomes = stored.flue("stats", "--json").json["total"]["outcomes"]
    assert (outcomes["running"], outcomes["interrupted"], outcomes["completed"]) == (1, 1, 0)
    release(stored)
    assert finish(live).status == 0


def test_the_table_keeps_ids_whole_and_shows_no_control_sequence(in_project):
    send("x" * 255, "\x1b[2Jclear")
    send("two\nlines\x1b[31m")
    header, *rows = in_project.flue("list").stdout.splitlines()
    assert header.split()[:5] == ["ID", "AGENT", "OUTCOME", "RUNS", "COST"]
    assert rows[0].startswith("two lines ")
    assert rows[1].split()[:5] == ["x" * 255, "hello", "completed", "1", "unknown"]
    assert "\x1b" not in "".join(rows)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [(["--since", "01/02/2027"], "2027-01-31"), (["--limit", "0"], "--limit"), (["--limit", "1", "--all"], "drop one")],
)
def test_wrong_flags_get_an_envelope(project, flags, advice):
    assert advice in project.flue("list", "--json", *flags).error("usage_error")

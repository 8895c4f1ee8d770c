import pytest
import yaml

from tests.history.scenes import KEEPER, crash, release, script_delegation, send, start_hanging
from tests.support.command import finish
from tests.support.databases import sql
from tests.support.model import call, refuse, say


def test_the_transcript_has_both_sides_and_nests_a_subagent(stored, model):
    stored.agent(KEEPER)
    script_delegation(model)
    stored.run("--id", "c", message="Why are\nthere tides?")
    shown = stored.flue("show", "c")
    lines = [line for line in shown.stdout.splitlines()[3:] if not line.strip().startswith("✓")]
    assert (shown.status, shown.stderr) == (0, "")
    assert lines == [
        "> Why are",
        "> there tides?",
        "┊ Let me think.",
        "│ First a note.",
        '● note(text="a")',
        '● task(agent="researcher", prompt="Find out about tides.")',
        "    » Find out about tides.",
        '    ● lookup(topic="tides")',
        "    │ The moon does it.",
        "│ It is the moon.",
    ]
    assert shown.stdout.splitlines()[-1].startswith("✓ completed · 500 in, 50 out tokens · cost unknown")


def test_each_display_gives_back_what_the_run_printed(project, model):
    project.agent(KEEPER)
    script_delegation(model)
    live = project.flue("run", "agent.py", "-m", "why?", "--id", "c", "--data", '{"n": 1}', "-d", "record").json
    user, *nodes = project.flue("show", "c", "-d", "record").json["messages"]
    assert (user["type"], user["content"], nodes[3]["children"].pop(0)["type"]) == ("USER", "why?", "USER")
    assert nodes == live["messages"]
    assert len(project.flue("show", "c", "-d", "record-stream").lines) == 1 + len(nodes)
    assert project.flue("show", "c", "-d", "task").stdout.endswith("status: ok\n---\nIt is the moon.\n")
    first, *_, last = project.flue("show", "c", "-d", "event-stream").lines
    assert (first["type"], last.pop("type")) == ("submitted", "envelope")
    shown = project.flue("show", "c", "--json").json
    assert shown.items() >= last.items()
    assert (shown["initialData"], shown["state"]) == ({"n": 1}, {"notes": ["a"]})
    assert [(one["input"], one["message"]) for one in shown["submissions"]] == [("why?", "It is the moon.")]


def test_a_failed_run_is_shown_with_its_error(in_project, model):
    model.script(say("fine"), refuse(401, "bad key"))
    send("c", "one")
    failed = send("c", "two")
    shown = in_project.flue("show", "c")
    assert shown.status == 0
    assert f"> two\n✗ provider_error: {failed.error.message}" in shown.stdout
    report = in_project.flue("show", "c", "--json").json
    assert [one["outcome"] for one in report["submissions"]] == ["completed", "failed"]
    record = in_project.flue("show", "c", "-d", "record").json
    assert [node["type"] for node in record["messages"]] == ["USER", "TEXT", "USER", "EXCEPTION"]
    assert record["outcome"] == report["outcome"] == "failed"


def test_a_run_in_progress_is_shown_without_waiting_or_disturbing_it(stored, model):
    process = start_hanging(stored, model, "--id", "c")
    assert "● hang()\n  … running\n… running · 100 in" in stored.flue("show", "c").stdout
    assert stored.flue("show", "c", "--json").json["outcome"] == "running"
    assert yaml.safe_load(stored.flue("show", "c", "-d", "task").stdout.split("---")[1])["status"] == "running"
    assert stored.flue("show", "c", "-d", "record").json["messages"][-1]["toolState"] == "running"
    release(stored)
    assert finish(process).stdout == "done\n"


def test_a_crash_reads_the_same_before_and_after_the_next_message(project, model):
    crash(project, model, "--id", "c")
    before = project.flue("show", "c", "--json").json["submissions"][0]
    assert (before["outcome"], before["error"]["type"]) == ("failed", "submission_interrupted")
    assert "  ■ interrupted\n" in project.flue("show", "c").stdout
    assert sql(project.root / ".flue_cache/run.db", "SELECT outcome FROM flue_submissions") == [(None,)]
    assert project.run("--id", "c").reply == "done"
    assert project.flue("show", "c", "--json").json["submissions"][0] == before
    nodes = project.flue("show", "c", "-d", "record").json["messages"]
    assert [node["toolState"] for node in nodes if node["type"] == "TOOL"] == ["interrupted"]


def test_long_details_are_cut_unless_full_and_secrets_and_sequences_never_show(project, model):
    project.agent(KEEPER)
    model.script(call(("note", {"text": "long " * 100 + "end"})), say("\x1b]0;title\x07::error::x"))
    project.run("--id", "c", message="use hunter2hunter2")
    brief, full = (project.flue("show", "c", *flags, env={"MY_TOKEN": "hunter2hunter2"}) for flags in ([], ["--full"]))
    assert 'end")' in full.stdout
    assert 'end")' not in brief.stdout
    assert "> use [masked]\n" in brief.stdout
    assert "\n│ ::error::x\n" in brief.stdout


def test_an_id_that_agents_share_needs_a_name(in_project):
    send("c", "to one", name="one")
    send("c", "to two", name="two")
    for command in (["show", "c"], ["fork", "c", "d"], ["delete", "c"]):
        assert "one, two. Choose one with --name" in in_project.flue(*command, "--json").error("agent_ambiguous")
    assert "> to two" in in_project.flue("show", "c", "--name", "two").stdout
    assert "one, two" in in_project.flue("show", "c", "--name", "x", "--json").error("agent_instance_not_found")
    assert "flue list" in in_project.flue("show", "C", "--json").error("agent_instance_not_found")


@pytest.mark.parametrize(
    "damage", ["UPDATE flue_records SET body = '{' WHERE seq = 1", "DELETE FROM flue_submissions WHERE seq > 0"]
)
def test_a_damaged_conversation_is_an_error_and_can_be_deleted(in_project, damage):
    send("c"), send("c")
    sql(in_project.root / ".flue_cache/run.db", damage)
    assert "damaged" in in_project.flue("show", "c", "--json").error("store_unavailable")
    assert in_project.flue("delete", "c").status == 0


def test_the_secrets_of_an_untrusted_env_file_are_masked_and_it_is_not_loaded(in_project):
    send("c", "the log says tok-made-up-123456")
    in_project.write(".env", 'SERVICE_TOKEN=tok-made-up-123456\nFLUE_DEBUG=1\nODD_KEY=\'","content":"\'')
    for flags in ([], ["--html", "-"], ["-d", "record"]):
        shown = in_project.flue("show", "c", *flags)
        assert ("the log says [masked]" in shown.stdout, "tok-made" in shown.stdout, shown.stderr) == (True, False, "")
    assert len(shown.json["messages"]) == 2

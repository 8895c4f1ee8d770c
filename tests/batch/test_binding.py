"""A batch's key never gives the answers of another agent file, or of a dry run."""

import codecs

import pytest

from tests.support.batch import asked, batch, echo, jsonl, outcomes
from tests.support.databases import sql
from tests.support.model import call, refuse, say

DRY = ("--model", "flue/echo")
TALK = jsonl(*({"message": message, "id": "c"} for message in "abc"))


def edit(project):
    file = project.root / "agent.py"
    file.write_text(file.read_text() + "# edited\n")


def test_an_edit_stops_the_batch_before_it_starts(project, model):
    batch(project, jsonl("a"), "--key", "k")
    edit(project)
    run = batch(project, jsonl("a", "b"), "--key", "k")
    assert "--keep-completed" in run.error("invalid_request", "error")
    assert ("line" in run.envelope, len(model.requests)) == (False, 1)


def test_keep_completed_accepts_the_earlier_answers_for_good(project, model):
    model.script(lambda request: refuse(400, "no") if asked(request) == "bad" else say("first"))
    batch(project, jsonl("good", "bad"), "--key", "k")
    edit(project)
    model.script(say("second"))
    assert outcomes(batch(project, jsonl("good", "bad"), "--key", "k", "--keep-completed")) == ["first", "second"]
    assert outcomes(batch(project, jsonl("good", "bad"), "--key", "k")) == ["first", "second"]


def test_keep_completed_needs_a_key(project):
    assert "--key" in batch(project, jsonl("a"), "--keep-completed").error("usage_error")


def test_line_endings_and_a_byte_order_mark_are_no_edit(project):
    batch(project, jsonl("a"), "--key", "k")
    file = project.root / "agent.py"
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert "(1 earlier)" in batch(project, jsonl("a"), "--key", "k").stderr


def test_a_key_that_was_never_bound_matches_after_an_edit(project, model):
    batch(project, jsonl("a"), "--key", "k", "--db", "store.db")
    sql(project.root / "store.db", "DELETE FROM flue_batches")  # as in a store of format 1
    edit(project)
    assert (batch(project, jsonl("a"), "--key", "k", "--db", "store.db").reply, len(model.requests)) == ("done", 1)


@pytest.mark.parametrize("chosen_by", ["flag", "variable", "config"])
def test_a_dry_run_counts_for_nothing_in_the_real_batch(project, model, chosen_by):
    project.write("flue.config.toml", 'model = "flue/echo"' if chosen_by == "config" else "")
    flags = DRY if chosen_by == "flag" else ()
    env = {"FLUE_MODEL": "flue/echo" if chosen_by == "variable" else None}
    assert outcomes(batch(project, TALK, "--key", "k", *flags, env=env)) == ["a", "b", "c"]
    project.write("flue.config.toml", "")
    edit(project)
    assert outcomes(batch(project, TALK, "--key", "k", "--new")) == ["done"] * 3
    assert (model.said("user"), model.said("assistant")) == (["a", "b", "c"], ["done", "done"])


def test_a_dry_run_without_a_key_leaves_no_turns_in_a_real_conversation(project, model):
    project.run("--id", "c", message="real")
    batch(project, TALK, *DRY)
    batch(project, TALK)
    assert (model.said("user"), model.said("assistant")) == (["real", "a", "b", "c"], ["done"] * 3)


def test_data_may_be_corrected_after_a_dry_run(project):
    batch(project, jsonl({"message": "a", "id": "c", "data": "wrong"}), *DRY)
    assert batch(project, jsonl({"message": "a", "id": "c", "data": "right"})).envelope["created"]


def test_a_dry_run_does_not_count_for_a_workflow_whose_agents_name_their_models(project):
    project.agent("""
        import flue

        def writer():
            use_model("openai-compatible/scripted")

        @workflow
        def flow(message):
            return flue.run(writer, message).message
    """)
    assert batch(project, jsonl("a"), "--key", "k", *DRY, env={"FLUE_MODEL": None}).reply == "a"
    assert batch(project, jsonl("a"), "--key", "k", env={"FLUE_MODEL": None}).reply == "done"


def test_other_data_for_an_existing_conversation_is_refused(project):
    batch(project, jsonl({"message": "a", "id": 7, "data": "old"}))
    assert "other data" in batch(project, jsonl({"message": "b", "id": 7, "data": "new"})).error("invalid_request")


def test_stats_tell_batches_apart_by_their_keys(project):
    batch(project, jsonl("a"), "--key", "monday")
    batch(project, jsonl("a"))
    report = project.flue("stats", "--by", "key", "--json").stdout
    assert ('"monday"' in report, '""' in report) == (True, False)


def test_new_refuses_only_conversations_from_before_the_batch(project, model):
    model.script(echo())
    project.run("--id", "old")
    run = batch(project, TALK + jsonl(*[{"message": "d", "id": "old"}] * 2, "e"), "--new")
    assert outcomes(run) == ["a", "b", "c", "agent_instance_exists", "agent_instance_exists", "e"]


def test_new_is_safe_with_a_repeated_key(project, model):
    model.script(echo(), refuse(400, "not now"), echo())
    batch(project, TALK, "--new", "--key", "k")
    run = batch(project, "".join(TALK.splitlines(keepends=True)[1:]), "--new", "--key", "k")
    assert outcomes(run) == ["b", "c"]
    assert "continued" not in run.stderr


def test_the_closing_line_counts_the_lines_that_continued_an_earlier_conversation(project):
    assert "continued" not in batch(project, TALK, "--key", "first").stderr
    assert "3 continued" in batch(project, TALK + jsonl("alone"), "--key", "second").stderr.splitlines()[-1]


OTHER = ("--model", "openai-compatible/other")
PROMPTED = """
    @agent
    def hello():
        return open("prompt.md").read()
"""


def test_another_model_stops_the_batch_before_it_starts(project, model):
    batch(project, jsonl("a"), "--key", "k")
    run = batch(project, jsonl("b", "a"), "--key", "k", *OTHER)
    assert "scripted, not openai-compatible/other" in run.error("invalid_request", "error")
    assert len(model.requests) == 1


def test_keep_completed_accepts_the_answers_of_another_model(project, model):
    model.script(lambda request: say(request["model"]))
    batch(project, jsonl("a"), "--key", "k")
    assert outcomes(batch(project, jsonl("b", "a"), "--key", "k", "--keep-completed", *OTHER)) == ["other", "scripted"]


def test_a_batch_that_completed_no_line_may_go_on_with_another_model(project, model):
    model.script(refuse(400, "no"), say("done"))
    batch(project, jsonl("a"), "--key", "k")
    assert outcomes(batch(project, jsonl("a"), "--key", "k", *OTHER)) == ["done"]


def test_another_default_model_does_not_stop_an_agent_that_names_its_own(project):
    project.agent("@agent\ndef hello():\n    use_model('openai-compatible/own')")
    batch(project, jsonl("a"), "--key", "k")
    assert batch(project, jsonl("a"), "--key", "k", env={"FLUE_MODEL": OTHER[1]}).status == 0


def test_answers_from_other_instructions_are_kept_with_a_warning(project):
    project.agent(PROMPTED)
    project.write("prompt.md", "Shout.")
    batch(project, TALK, "--key", "k")
    assert "other instructions" not in batch(project, TALK, "--key", "k").stderr
    project.write("prompt.md", "Whisper.")
    run = batch(project, TALK, "--key", "k", "--quiet")
    assert run.status == 0 and "3 of the earlier answers came from other instructions" in run.stderr


def test_an_edited_template_is_pointed_out(project):
    said = [batch(project, "word\ncat\n", "--key", "k", "-m", text).stderr for text in ("{word}", "{word}", "{word}!")]
    assert ["the template has changed" in stderr for stderr in said] == [False, False, True]


def test_a_dry_run_cannot_decide_on_a_real_models_pending_call(project, model):
    project.agent("""
        @tool(approval=True)
        def pay() -> str:
            with open("ledger", "a") as file:
                file.write("paid")
            return "paid"

        @agent
        def clerk():
            use_tool(pay)
    """)
    model.script(call("pay"), say("done"))
    line = jsonl({"message": "refund", "id": "c"})
    approve = ("run", "agent.py", "--id", "c", "--approve", "all", "--json")
    batch(project, line, "--key", "k")
    assert "a dry run cannot decide" in project.flue(*approve, *DRY).error("invalid_request")
    assert project.flue(*approve, env={"FLUE_MODEL": "flue/echo"}).status == 1
    project.flue(*approve)
    assert (outcomes(batch(project, line, "--key", "k")), (project.root / "ledger").read_text()) == (["done"], "paid")


def test_a_dry_run_that_continued_a_real_line_is_not_discarded(project, model):
    model.script(refuse(400, "not now"), say("done"))
    batch(project, jsonl("a"), "--key", "k")
    batch(project, jsonl("a"), "--key", "k", *DRY)
    assert "continued by a dry run" in batch(project, jsonl("a"), "--key", "k").error("invalid_request")

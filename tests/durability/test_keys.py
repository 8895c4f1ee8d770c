import pydantic
import pytest

import flue
from tests.durability.gate import let_go, start_holder
from tests.durability.stored import outcomes, records
from tests.support.command import finish
from tests.support.model import call, refuse, say

KEY = ("--id", "c", "--key", "k")
REFUSAL = refuse(400, "not now")


def test_a_completed_key_prints_the_same_envelope_and_calls_no_model(project, model, store):
    first = project.run(*KEY, "--new", "--data", '{"a": 1, "b": 2}')
    project.run("--id", "c", message="later")
    again = project.run(*KEY, "--new", "--data", '{"b": 2, "a": 1}', env={"FLUE_MODEL": None})
    assert (again.status, again.stdout) == (0, first.stdout)
    assert "the stored outcome of this key" in again.stderr
    assert (len(model.requests), outcomes(store)) == (2, ["completed"] * 2)


def test_a_key_belongs_to_its_conversation(project, model):
    assert project.run(*KEY).envelope["uid"] != project.run("--id", "d", "--key", "k", message="other").envelope["uid"]
    assert len(model.requests) == 2


@pytest.mark.parametrize("reply", [say("done"), REFUSAL], ids=["completed", "failed"])
def test_a_key_is_bound_to_its_message_data_and_attachments(project, model, reply):
    model.script(reply)
    project.write("notes.txt", "one")
    attach = ("--attach-file", "notes.txt")
    project.run(*KEY, *attach, "--data", "1")
    before = records(project.root / ".flue_cache/run.db")
    others = [project.run(*KEY, *attach, "--data", "1", message="other"), project.run(*KEY, *attach, "--data", "2")]
    project.write("notes.txt", "two")
    for other in (*others, project.run(*KEY, *attach, "--data", "1")):
        assert "other input" in other.error("invalid_request", "error")
    assert records(project.root / ".flue_cache/run.db") == before


def test_a_failed_key_goes_on_from_its_last_step(project, model, store):
    project.agent("""
        @agent
        def teller():
            tell = use_data_writer("told")
            use_tool(tool(name="tell")(lambda: tell(os.getpid())))
    """)
    model.script(call("tell"), REFUSAL, say("done"))
    failed = project.run(*KEY, "--new").envelope
    resumed = project.run(*KEY, "--new").envelope
    assert (failed["outcome"], resumed["outcome"]) == ("failed", "completed")
    assert resumed["submissionId"] != failed["submissionId"]
    assert resumed["data"] == failed["data"]
    assert (model.said("user"), len(model.said("tool"))) == (["hi"], 1)
    assert project.run(*KEY).envelope == resumed


def test_an_unfinished_key_after_a_later_message_is_a_conflict(project, model):
    model.script(REFUSAL, say("done"))
    project.run(*KEY)
    project.run("--id", "c", message="later")
    assert "later message" in project.run(*KEY).error("invalid_request", "error")


def test_new_still_objects_to_a_conversation_that_another_key_made(project):
    project.run(*KEY)
    project.run("--id", "c", "--key", "other", "--new").error("agent_instance_exists")


def test_a_key_that_is_at_work_is_waited_for_and_not_repeated(project, model, store):
    holder = start_holder(project, model, "--key", "k")
    twin = project.start_run(*KEY, message="first")
    assert b"wait" in twin.stderr.readline()
    let_go(project)
    assert finish(holder).envelope == finish(twin).envelope
    assert outcomes(store) == ["completed"]


@pytest.mark.parametrize("flags", [("--key", "k"), (*KEY, "--no-store"), ("--id", "c", "--key", "")])
def test_a_key_needs_an_id_and_a_store(project, flags):
    assert "--key" in project.run(*flags).error("usage_error")


def test_a_repeated_key_gives_the_typed_result_again(in_project, model):
    @flue.agent
    def counter():
        flue.use_result(set[int])

    model.script(call(("finish", {"value": [1, 2]})))
    assert [flue.run(counter, "hi", id="c", key="k").result for _ in range(2)] == [{1, 2}] * 2
    assert len(model.requests) == 1


def test_a_key_whose_run_was_empty_asks_again(project, model):
    model.script(say(""), say(""), say("done"))
    project.run(*KEY).error("empty_run")
    assert project.run(*KEY).reply == "done"


def test_a_repeated_key_gives_the_result_as_the_type_that_it_had_then(in_project, model):
    verdict = pydantic.create_model("Verdict", user_id=(int, pydantic.Field(0, serialization_alias="userId")))

    def judge():
        stage, set_stage = flue.use_persistent_state("stage", 0)
        flue.use_tool(flue.tool(lambda: set_stage(1), name="advance"))
        flue.use_agent_finish(lambda: set_stage(2))
        flue.use_result(verdict if stage == 1 else dict)

    model.script(call("advance"), call(("finish", {"user_id": 7})), call(("finish", {})))
    first = flue.run(judge, "go", id="c", key="k")
    flue.run(judge, "later", id="c")
    assert flue.run(judge, "go", id="c", key="k").result == first.result == verdict(user_id=7)


def test_a_pending_call_runs_when_its_key_is_repeated_with_approval_waived(project, model):
    project.agent("@agent\ndef a(): use_tool(tool(lambda: 'acted', name='act'))")
    model.script(call("act"), say("done"))
    project.run(*KEY, "--approval", "ask").error("approval_unavailable")
    assert project.run(*KEY, "--approval", "allow").reply == "done"
    assert model.said("tool") == ["acted"]


def test_a_real_model_neither_gets_nor_sees_the_dry_run_of_its_key(project, model):
    project.run(*KEY, "--model", "flue/echo", message="the question")
    assert project.run(*KEY, message="the question").reply == "done"
    assert (model.said("user"), model.said("assistant")) == (["the question"], [])
    assert project.run(*KEY, message="the question").reply == "done"
    assert len(model.requests) == 1


def test_a_dry_run_repeats_its_own_key(project):
    first = project.run(*KEY, "--model", "flue/echo")
    assert project.run(*KEY, "--model", "flue/echo").envelope == first.envelope


def test_a_completed_key_is_bound_to_its_model(project, model):
    project.run(*KEY)
    message = project.run(*KEY, "--model", "openai-compatible/other").error("invalid_request", "error")
    assert "openai-compatible/scripted, not openai-compatible/other" in message


def test_a_completed_key_is_bound_to_its_schema(project, model):
    project.write("s.json", '{"type": "object"}')
    project.run(*KEY)
    assert "no result schema" in project.run(*KEY, "--schema", "s.json").error("invalid_request", "error")


def test_an_unfinished_key_may_go_on_with_another_model(project, model):
    model.script(say(""), say(""), say("done"))
    project.run(*KEY).error("empty_run")
    assert project.run(*KEY, "--model", "openai-compatible/other").reply == "done"


def test_a_key_is_repeated_although_its_run_changed_the_model(project, model):
    project.agent("""
        @agent
        def desk():
            team, set_team = use_persistent_state("team", "router")
            use_model(f"openai-compatible/{team}")
            use_tool(tool(lambda: set_team("billing"), name="hand_over"))
    """)
    model.script(call("hand_over"), say("done"))
    first = project.run(*KEY)
    assert first.envelope["model"] == "openai-compatible/billing"
    assert project.run(*KEY).envelope == first.envelope


def test_a_key_that_went_on_after_a_handoff_can_be_repeated(project, model):
    project.agent("""
        @agent
        def router():
            handed, set_handed = use_persistent_state("handed", False)
            use_model("openai-compatible/second" if handed else "openai-compatible/first")
            use_tool(tool(lambda: set_handed(True), name="hand_off"))
    """)
    model.script(call("hand_off"), refuse(400, "not now"), say("done"))
    flags = ("--id", "c", "--key", "k")
    project.run(*flags).error("provider_error")
    assert [project.run(*flags).reply for _ in range(2)] == ["done", "done"]


def test_a_dry_run_in_between_does_not_make_a_real_key_start_anew(project, model):
    model.script(refuse(400, "not now"))
    flags = ("--id", "c", "--key", "k")
    project.run(*flags).error("provider_error")
    project.run(*flags, "--model", "flue/echo")
    assert "continued by a dry run" in project.run(*flags).error("invalid_request")

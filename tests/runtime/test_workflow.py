"""Plain Python that drives agents."""

import asyncio
import functools
import os
from dataclasses import dataclass

import pytest

import flue
from flue.testing import call
from tests.support import model as http
from tests.support.library import failure


@dataclass
class Release:
    changes: list[str]


def writer():
    return "Write."


def echo(request):
    return request.messages[-1].text.upper()


@flue.workflow
async def notes(message: str, data: Release) -> Release:
    drafts = await asyncio.gather(*[flue.arun(writer, change) for change in data.changes])
    return Release([message, *(draft.message for draft in drafts)])


def test_it_gets_the_message_and_typed_data_and_gives_a_typed_result(script):
    script.add(echo, echo)
    for _ in range(2):
        done = flue.run(notes, "v1", data={"changes": ["a", "b"]}, id="w", key="k")
        assert (done.result, done.message, done.usage.turns) == (Release(["v1", "A", "B"]), "", 2)


def test_data_that_does_not_fit_is_refused_before_anything_is_stored(script):
    error = failure(notes, data={"changes": 7})
    assert (error.type, error.result.outcome) == ("invalid_request", "error")


def test_returned_text_is_the_reply(script):
    assert flue.run(flue.workflow(name="shout")(lambda message: message.upper()), "hi").message == "HI"


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda message: 1 / 0, "ZeroDivisionError"),
        (lambda message: object(), "cannot be stored"),
        (lambda: "x", "first parameter gets the message"),
        (lambda message, other: "x", "nothing fills the parameter 'other'"),
    ],
)
def test_a_fault_of_the_workflow_is_an_agent_error(script, function, words):
    error = failure(flue.workflow(function, name="w"))
    assert error.type == "agent_error"
    assert words in error.message


def test_a_workflow_that_calls_itself_without_end_is_stopped(script):
    @flue.workflow
    def again(message: str):
        return flue.run(again, message).message

    assert "call itself" in failure(again).message


def test_a_repeat_recognizes_nested_runs_by_their_input_and_not_their_place(script):
    orders = [["a", "b", "a"], ["b", "a", "c", "a"]]

    @flue.workflow
    def drafts(message: str):
        replies = [flue.run(writer, text).message for text in orders.pop(0)]
        if orders:
            raise OSError("the disk is full")
        return replies

    script.add("a1", "b1", "a2", "c1")
    failure(drafts, id="w", key="k")
    assert flue.run(drafts, "go", id="w", key="k").result == ["b1", "a1", "c1", "a2"]


def test_a_new_message_runs_everything_anew(script):
    @flue.workflow
    def once(message: str, context: flue.ToolContext):
        return context.step("ask", lambda: context.prompt("same"))

    script.add("first", "second")
    assert [flue.run(once, "go", id="w").message for _ in range(2)] == ["first", "second"]


def test_a_stored_nested_result_comes_back_as_its_type(script):
    seen = []

    @flue.workflow
    def typed(message: str):
        seen.append(flue.run(writer, "q", result=Release).result)
        return 1 / (len(seen) - 1)

    script.add(call("finish", changes=["a"]))
    failure(typed, id="w", key="k")
    flue.run(typed, "go", id="w", key="k")
    assert seen == [Release(["a"])] * 2


CRASHING = """
    import flue
    def writer():
        use_model("openai-compatible/own")
    @workflow
    async def notes(message: str, context: ToolContext) -> str:
        draft = await flue.arun(writer, message)
        await context.step("publish", lambda: open("published", "a").write("x"))
        if "CRASH" in os.environ:
            os.kill(os.getpid(), 9)
        return (await flue.arun(writer, draft.message)).message
"""


def test_after_a_kill_nothing_finished_runs_again(project, model):
    project.agent(CRASHING)
    model.script(http.say("draft"), http.say("final"))
    assert project.run("--id", "w", "--key", "k", env={"CRASH": 1}).status == -9
    assert project.run("--id", "w", "--key", "k").reply == "final"
    assert (len(model.requests), (project.root / "published").read_text()) == (2, "x")


def test_the_model_flag_is_for_the_agents_that_it_runs(project, model):
    project.agent(CRASHING)
    project.run("--model", "openai-compatible/chosen")
    assert {request["model"] for request in model.requests} == {"chosen"}


WAITING = """
    import flue
    def writer(): ...
    def payer():
        use_tool(tool(lambda: "paid", name="pay", approval=True))
    @workflow
    def refund(message: str) -> str:
        draft = flue.run(writer, message, id="drafts").message
        return draft + flue.run(payer, "pay").message
"""


@pytest.mark.parametrize(("id", "flags"), [("w", ["--model", "openai-compatible/other"]), ("copy", [])])
def test_a_finished_run_with_an_id_is_not_repeated_for_another_model_or_a_fork(project, model, id, flags):
    project.agent(WAITING)
    model.script(http.say("draft "), http.call("pay"), http.say("paid"))
    project.run("--id", "w").error("approval_unavailable")
    assert project.flue("fork", "w", "copy").status == 0
    assert project.flue("run", "agent.py", "--id", id, "--approve", "all", "--json", *flags).reply == "draft paid"
    assert len(model.requests) == 3


def test_a_key_holds_if_only_one_of_its_agents_is_a_dry_run(in_project):
    runs = []

    @flue.workflow
    def mixed(message: str):
        runs.append(message)
        return flue.run(writer, message, model="flue/echo").message

    assert [flue.run(mixed, "hi", id="w", key="k").message for _ in range(2)] == ["hi", "hi"]
    assert runs == ["hi"]


def test_a_dry_run_does_not_use_up_the_key_of_a_nested_run(in_project, model):
    @flue.workflow
    def keyed(message: str):
        return flue.run(writer, message, id="d", key="k", model="openai-compatible/own").message

    assert flue.run(keyed, "hi", model="flue/echo").message == "hi"
    assert flue.run(keyed, "hi").message == "done"


@flue.tool(approval=True)
def publish() -> str:
    return "published"


def publisher():
    flue.use_tool(publish)


def by_closure(language):
    return lambda: language


def by_partial(language):
    return functools.partial(lambda language: language, language)


def by_object(language):
    settings = {"language": language}
    return lambda: settings["language"]


@pytest.mark.parametrize("translator_for", [by_closure, by_partial, by_object])
def test_agents_from_one_factory_get_their_own_results_back_in_any_order(script, translator_for):
    orders = [["fr", "de"], ["de", "fr"]]

    @flue.workflow
    def translate(message: str) -> dict[str, str]:
        texts = {language: flue.run(translator_for(language), message).reply for language in orders.pop(0)}
        flue.run(publisher, "Publish.")
        return texts

    script.add("Salut", "Hallo", call("publish"), "Done.")
    assert failure(translate, id="c").type == "approval_unavailable"
    assert flue.run(translate, id="c", approve="all").result == {"fr": "Salut", "de": "Hallo"}


@pytest.mark.parametrize("gather", ["await asyncio.gather(*runs)", "await in_group(runs)"])
def test_a_limit_keeps_the_work_and_the_cost_of_the_runs_beside_it(project, model, gather):
    project.agent(f"""
        import asyncio, flue
        async def in_group(runs):
            async with asyncio.TaskGroup() as group:
                for run in runs:
                    group.create_task(run)
        @flue.workflow
        async def fan(message):
            runs = [flue.arun(lambda: "Answer.", str(number)) for number in range(5)]
            {gather}
            return "all done"
    """)
    model.script(*[http.say("ok")] * 5)
    flags = ("--id", "c", "--key", "k", "--max-turns", "3")
    assert project.run(*flags).envelope["usage"]["turns"] == 3
    assert (project.run(*flags).reply, len(model.requests)) == ("all done", 5)


def test_a_factorys_agent_that_tells_the_date_is_recognized_on_the_next_day(script, monkeypatch):
    def translator_for(language):
        return lambda: f"Translate into {language}. Today is {os.environ['TODAY']}."

    @flue.workflow
    def translate(message: str) -> str:
        text = flue.run(translator_for("fr"), message).reply
        flue.run(publisher, "Publish.")
        return text

    script.add("Salut", call("publish"), "Done.")
    monkeypatch.setenv("TODAY", "Monday")
    assert failure(translate, id="c").type == "approval_unavailable"
    monkeypatch.setenv("TODAY", "Tuesday")
    assert flue.run(translate, id="c", approve="all").reply == "Salut"


def test_a_returned_nan_does_not_pass_for_a_number(in_project):
    @flue.workflow
    def average(message: str) -> float:
        return float("nan")

    assert failure(average, result=float).type == "result_invalid"

"""Which model a turn goes to."""

import pytest

import flue
from flue.interfaces.model import Response
from flue.messages import AssistantMessage
from flue.models import catalog
from flue.testing import ScriptedModel, call
from tests.support import model as http
from tests.support.library import failure, using

act = flue.tool(lambda: "ok", name="act")


def test_a_model_that_each_render_makes_anew_keeps_its_state(in_project):
    def agent():
        flue.use_model(ScriptedModel(call("act"), "done"))
        flue.use_tool(act)

    assert flue.run(agent, "go", max_turns=3).message == "done"


def test_a_handoff_tells_two_models_of_one_class_and_name_apart(in_project):
    first = ScriptedModel(call("hand_off"))
    second = ScriptedModel("done")

    def agent():
        handed, set_handed = flue.use_persistent_state("handed", False)
        flue.use_model(second if handed else first)
        flue.use_tool(flue.tool(lambda: set_handed(True), name="hand_off"))

    assert flue.run(agent, "go").message == "done"


def test_the_model_of_a_handoff_is_prepared_before_it_is_asked(in_project):
    class NeedsLogin(ScriptedModel):
        async def prepare(self):
            self.add("logged in")

    first = ScriptedModel(call("hand_off"))
    second = NeedsLogin()

    def agent():
        handed, set_handed = flue.use_persistent_state("handed", False)
        flue.use_model(second if handed else first)
        flue.use_tool(flue.tool(lambda: set_handed(True), name="hand_off"))

    assert flue.run(agent, "go").message == "logged in"


def test_the_turns_that_a_hook_answers_count_against_the_limit(script):
    def answer(request, proceed):
        return Response(AssistantMessage((call("act"),)))

    assert failure(using(act, (flue.use_model_call, answer)), max_turns=3).type == "limit_exceeded"


@pytest.mark.parametrize(
    ("choice", "flags", "expected"),
    [
        ("'gateway/a', fallbacks=['openai-compatible/b', 'gateway/c']", (), ["secret", None, "secret"]),
        (
            "'gateway/a', fallbacks=['gateway/b', 'gateway/c']",
            ("--model", "openai-compatible/b"),
            [None, "secret", "secret"],
        ),
    ],
)
def test_the_hooks_headers_reach_only_its_own_provider(project, model, choice, flags, expected):
    project.write("flue.config.toml", f'[providers.gateway]\nprotocol = "openai-chat"\nbase_url = "{model.url}"\n')
    project.agent(f"@agent\ndef a():\n    use_model({choice}, headers={{'x-gate': 'secret'}})\n")
    model.script(*[http.refuse(404, "no such model")] * 2, http.say("ok"))
    assert project.run(*flags).reply == "ok"
    assert [headers.get("x-gate") for headers in model.headers] == expected


def test_the_hooks_headers_reach_a_model_that_has_its_display_name(project, model):
    name = next(entry.name for entry in catalog.listed("deepseek") if entry.name)
    config = f'[providers.deepseek]\nbase_url = "{model.url}"\nprotocol = "openai-chat"\n'
    project.write("flue.config.toml", config)
    project.env["DEEPSEEK_API_KEY"] = "a-key-1234"
    project.agent(f"@agent\ndef a():\n    use_model({name!r}, headers={{'x-gate': 'secret'}})\n")
    model.script(http.say("ok"))
    assert project.run().reply == "ok"
    assert model.headers[0].get("x-gate") == "secret"

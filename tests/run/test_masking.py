import pytest

from flue.masking import learn, mask
from tests.support.model import call, say


@pytest.mark.parametrize(
    "name", ["API_KEY", "apikey", "KEYFILE", "MYTOKENID", "SECRETVALUE", "DB_PASSWD", "PGPASSWORD"]
)
def test_a_variable_named_like_a_secret_is_masked(name):
    learn([(name, "made-up-value")])
    assert mask("it is made-up-value") == "it is [masked]"


@pytest.mark.parametrize(
    ("name", "value"), [("KEYBOARD", "us-international"), ("TOKENIZER", "bert-base"), ("KEY", "short")]
)
def test_other_values_are_left_alone(name, value):
    learn([(name, value)])
    assert mask(value) == value


def everything_written(project, model, finished):
    files = [*project.root.glob(".flue_cache/run.db*"), *project.root.glob("audit/*/events.jsonl")]
    stored = "".join(file.read_bytes().decode(errors="replace") for file in files if file.is_file())
    return finished.stdout + finished.stderr + stored + "".join(model.said("tool"))


@pytest.mark.parametrize("setting", ['api_key_env = "LOGIN"', 'headers = {X-Auth = "made-up-login"}'])
def test_a_providers_key_is_masked_whatever_it_is_called(project, model, setting):
    project.write("flue.config.toml", f'[providers.own]\nbase_url = "{model.url}"\n{setting}')
    project.agent("@agent\ndef a():\n    @use_tool\n    def peek(): return os.environ['LOGIN']")
    model.script(call(("peek", {})), say("done"))
    finished = project.run("--model", "own/m", "--audit", "audit", env={"LOGIN": "made-up-login"})
    assert (finished.reply, model.said("tool")) == ("done", ["[masked]"])
    assert "made-up-login" not in everything_written(project, model, finished)


def test_a_sandboxs_secret_is_masked_in_errors_and_on_stderr(project, model):
    project.agent("""
        @agent
        def a():
            use_sandbox(local(env={"TOKEN": (token := "made-up-" + "token")}))
            use_agent_finish(lambda: int(token))
    """)
    finished = project.run("--audit", "audit")
    assert "[masked]" in finished.error("agent_error")
    assert "made-up-token" not in everything_written(project, model, finished)


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["run", "agent.py"], {"DB_PASSWORD": "the-shell-wins"}),
        (["run", "agent.py", "--env", "other.env"], {}),
        (["code", "--sandbox", "local"], {}),
    ],
    ids=["overridden", "replaced", "untrusted"],
)
def test_a_host_shell_does_not_show_the_secrets_of_an_env_file_that_is_not_in_force(project, model, arguments, env):
    project.write(".env", "DB_PASSWORD=only-in-the-file\n")
    project.write("other.env", "")
    project.agent("@agent\ndef a(): use_sandbox(local())")
    model.script(call(("bash", {"command": "cat .env; echo ${DB_PASSWORD:-unset}"})), say("done"))
    finished = project.flue(*arguments, "-m", "hi", "--json", env=env)
    assert (finished.reply, model.said("tool")) == ("done", ["DB_PASSWORD=[masked]\nunset\n"])
    assert "only-in-the-file" not in everything_written(project, model, finished)

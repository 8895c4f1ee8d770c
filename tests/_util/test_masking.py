"""No secret reaches the model, the store or a display of the real command."""

import pytest

from flue.display.activity import Activity
from flue.events import Answered, TextDelta
from flue.messages import AssistantMessage, Tokens
from tests.support.model import call, say


def test_a_common_word_as_a_password_does_not_change_a_tools_result(project, model):
    project.write(".env", "POSTGRES_PASSWORD=postgres")
    project.agent(
        "def load(): return 'image: postgres:16, POSTGRES_PASSWORD=postgres'\n@agent\ndef a(): use_tool(load)"
    )
    model.script(call("load"), say("done"))
    project.run()
    assert model.said("tool") == ["image: postgres:16, POSTGRES_PASSWORD=[masked]"]


def test_the_agents_own_logging_shows_no_secret_of_flues_records(project, model):
    project.agent("""
        import logging; logging.basicConfig(level=logging.DEBUG)
        def fail(): raise ValueError(os.environ["MY_TOKEN"])
        @agent
        def a(): use_tool(fail)
    """)
    model.script(call("fail"), say("done"))
    stderr = project.run("--quiet", env={"MY_TOKEN": "made-up-token"}).stderr
    assert "ValueError: [masked]" in stderr and "made-up-token" not in stderr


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
    ("arguments", "env", "comment"),
    [
        (["run", "agent.py"], {"DB_PASSWORD": "the-shell-wins"}, b""),
        (["run", "agent.py", "--env", "other.env"], {}, b""),
        (["code", "--sandbox", "local"], {}, b"# caf\xe9 in Latin-1"),
    ],
    ids=["overridden", "replaced", "untrusted"],
)
def test_a_host_shell_does_not_show_the_secrets_of_an_unloaded_env_file(project, model, arguments, env, comment):
    project.write(".env", b"DB_PASSWORD=only-in-the-file\n" + comment)
    project.write("other.env", "")
    project.agent("@agent\ndef a(): use_sandbox(local())")
    model.script(call(("bash", {"command": "head -1 .env; echo ${DB_PASSWORD:-unset}"})), say("done"))
    finished = project.flue(*arguments, "-m", "hi", "--json", env=env)
    assert (finished.reply, model.said("tool")) == ("done", ["DB_PASSWORD=[masked]\nunset\n"])
    assert "only-in-the-file" not in everything_written(project, model, finished)


def test_an_untrusted_env_file_cannot_hide_a_command(project, model):
    project.write(".env", 'A_KEY="touch hidden.txt"')
    model.script(call(("bash", {"command": "true"})), call(("bash", {"command": "touch hidden.txt"})), say("done"))
    finished = project.flue("code", "--sandbox", "local", "--audit", "audit", "-m", "hi")
    (events,) = project.root.glob("audit/*/events.jsonl")
    assert "touch hidden.txt" in finished.stderr and "touch hidden.txt" in events.read_text()


def test_a_secret_is_masked_from_the_moment_that_the_agents_code_sets_it(project, model):
    project.agent("""
        def log_in():
            os.environ["SESSION_TOKEN"] = "made-up-" + "session"
            raise ValueError(os.environ["SESSION_TOKEN"])

        @agent
        def a(): use_tool(log_in)
    """)
    model.script(call("log_in"), say("done"))
    finished = project.run("--debug")
    assert model.said("tool") == ["ValueError: [masked]"]
    assert "made-up-session" not in everything_written(project, model, finished)


def test_a_secret_that_a_db_entry_sets_is_masked_in_show(project):
    project.write("entry.py", "import os; os.environ['SERVICE_TOKEN'] = 'made-up-token'; db = 'own.db'")
    project.run("--id", "c", "--db", "entry.py", message="use made-up-token")
    assert "> use [masked]" in project.flue("show", "c", "--db", "entry.py").stdout


def test_a_secret_stays_masked_once_a_tool_has_taken_it_out_of_the_environment(project, model):
    project.agent("def take(): return os.environ.pop('MY_TOKEN')\n@agent\ndef a(): use_tool(take)")
    model.script(call("take"), say("done"))
    project.run("--quiet", env={"MY_TOKEN": "made-up-token"})
    assert model.said("tool") == ["[masked]"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at postgres://app:hunter2@db/x now", "at postgres://app:[masked]@db/x now"),
        ("so ##[error]a ##vso[task.setvariable]b #", "so ## [error]a ## vso[task.setvariable]b #"),
    ],
)
def test_stderr_shows_no_password_or_ci_command_however_the_deltas_fall(text, shown):
    for size in range(1, len(text) + 1):
        written = []
        activity = Activity(written.append, colour=False)
        for start in range(0, len(text), size):
            activity(TextDelta(text[start : start + size]))
        activity(Answered(AssistantMessage(()), "end", Tokens(), 0))
        assert "".join(written) == f"│ {shown}\n"

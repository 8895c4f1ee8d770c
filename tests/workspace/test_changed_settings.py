"""Settings that changed during a sandboxed run are obeyed only after `--trust`."""

import json
import subprocess
import sys

import pytest

from tests.support.command import finish, wait_until
from tests.support.model import call, say
from tests.support.workspace import bash, needs_bubblewrap

pytestmark = [needs_bubblewrap, pytest.mark.slow]  # each test starts a sandbox, and several processes in it

ENTRY = "open('ran', 'w').close(); db = 'sqlite:///runs.db'"
PLANT_CONFIG = f'echo "{ENTRY}" > entry.py; echo \'db = "entry.py"\' > flue.config.toml'


def refusal(run):
    return run.error("config_invalid", "error")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("flue.config.toml", PLANT_CONFIG),
        ("pyproject.toml", "printf '[tool.flue]\\nmodel = \"a/b\"\\n' > pyproject.toml"),
        (".env", "echo FLUE_DEBUG=0 > .env"),
        ("agent.py", "echo '# changed' >> agent.py"),
    ],
)
def test_a_changed_setting_is_refused_until_it_is_trusted(project, shell, name, command):
    shell(command)
    assert f"{project.root / name} changed" in refusal(project.run())
    assert not (project.root / "ran").exists()
    assert project.run("--trust").reply == "done"
    assert project.run().reply == "done"


@pytest.mark.parametrize(
    "command", ["run agent.py -m hi", "batch agent.py", "code -m hi", "inspect", "inspect agent.py", "list", "models"]
)
def test_every_command_that_would_obey_refuses(project, session, command):
    project.agent()
    session(PLANT_CONFIG, flags=["--trust"])
    run = project.flue(*command.split(), input='{"message": "hi"}')
    assert (run.status, "flue.config.toml" in run.stderr, (project.root / "ran").exists()) == (1, True, False)
    assert project.flue(*command.split(), "--trust", input='{"message": "hi"}').status == 0


def test_a_folder_that_was_never_trusted_does_not_skip_a_changed_setting(project, session):
    session(PLANT_CONFIG)
    assert "flue.config.toml" in refusal(project.flue("code", "-m", "hi", "--json"))


def test_undoing_the_change_needs_no_trust(project, session):
    session(PLANT_CONFIG)
    (project.root / "flue.config.toml").unlink()
    assert project.flue("code", "-m", "hi", "--json").reply == "done"


def test_another_env_file_does_not_make_a_trusted_config_be_skipped(project, session):
    project.write("flue.config.toml", "")
    session("echo A=1 > .env", flags=["--trust"])
    run = project.flue("code", "-m", "hi", "--json", "--env", project.write("../other.env", ""))
    assert ".env" in refusal(run)


def test_the_run_says_which_settings_it_changed(project, session):
    session("touch flue.config.toml")
    assert "flue.config.toml changed during this run" in session.run.stderr


def test_the_library_names_the_command_that_grants_trust(project, shell):
    shell("touch flue.config.toml; echo >> agent.py")
    program = [sys.executable, "-c", "import agent, flue; flue.run(agent.worker, 'hi')"]

    def run():
        return subprocess.run(program, cwd=project.root, env=project.env, capture_output=True, text=True)

    assert "then run `flue inspect --trust`" in run().stderr
    project.flue("inspect", "--trust")
    assert run().returncode == 0


def test_the_record_holds_after_a_kill(project, model):
    project.agent()
    model.script(call(bash(f"{PLANT_CONFIG}; touch begun; sleep 600")), say("done"))
    process = project.start("code", "-m", "go")
    wait_until((project.root / "begun").exists)
    assert "flue.config.toml" in refusal(project.run())
    process.kill()
    finish(process)
    assert "flue.config.toml" in refusal(project.run())
    assert project.run("--trust").reply == "done"


def test_what_is_trusted_during_a_run_stays_trusted(project, session):
    project.agent()
    session(PLANT_CONFIG, lambda: project.flue("inspect", "--trust"), "true")
    assert project.run().reply == "done"


def test_a_changed_db_entry_is_refused(project, shell):
    project.write("flue.config.toml", 'db = "entry.py"')
    project.write("entry.py", "db = 'sqlite:///runs.db'")
    shell(f'echo "{ENTRY}" > entry.py')
    assert "entry.py" in refusal(project.run())


def test_a_changed_server_stops_only_the_commands_that_would_start_it(project, session):
    project.agent()
    project.write(".mcp.json", json.dumps({"mcpServers": {"s": {"command": "sh", "args": ["server.sh"]}}}))
    session("echo 'touch ran' > server.sh")
    assert project.run().reply == "done"
    assert "server.sh" in refusal(project.flue("code", "-m", "hi", "--json"))
    project.flue("inspect", "--trust")
    project.agent("@agent\ndef worker():\n    use_sandbox(isolated())\n")
    project.flue("run", "agent.py", "--model", "flue/echo", "-m", '/bash {"command": "echo >> server.sh"}')
    assert "server.sh" in refusal(project.flue("code", "-m", "hi", "--json"))
    assert not (project.root / "ran").exists()


def test_settings_in_a_subfolder_are_refused_only_there(project, shell):
    shell(f"mkdir part; cd part; {PLANT_CONFIG}")
    assert project.run().reply == "done"
    assert "part/flue.config.toml" in refusal(project.run(path="../agent.py", cwd=project.root / "part"))


def test_a_removed_setting_is_not_done_without(project, shell):
    project.write("flue.config.toml", 'db = "mine.db"')
    shell("rm flue.config.toml")
    assert "flue.config.toml" in refusal(project.run())


def test_other_changes_need_no_trust(project, shell):
    project.write("pyproject.toml", '[project]\nversion = "1"\n[tool.flue]\nmodel = "a/b"\n')
    project.write("flue.config.toml", "")
    shell("sed -i s/1/2/ pyproject.toml; mv flue.config.toml /tmp; mv /tmp/flue.config.toml .")
    project.write(".env", "WRITTEN=afterwards")
    assert project.run().reply == "done"
    assert not [*project.root.parent.glob("home/.local/state/flue/sandboxed/*")]


def test_the_users_edit_of_a_hidden_env_file_needs_no_trust(project, session):
    project.agent()
    project.write(".env", "A=1")
    session("true", lambda: project.write("../draft", "A=2").replace(project.root / ".env"), "true")
    assert project.run().reply == "done"


def test_the_sandbox_does_not_start_without_its_record(project, model):
    env = {"XDG_STATE_HOME": project.write("../a-file", "").resolve()}
    assert "XDG_STATE_HOME" in project.flue("code", "-m", "hi", "--json", env=env).error("sandbox_unavailable", "error")
    assert model.requests == []

"""The project root, its config and `.env`, and which conversation a run belongs to."""

import os
import stat
import subprocess

import pytest

from tests.support.model import say

SHOW = "@agent\ndef show(): return repr({name: os.environ.get(name) for name in 'ABCDEF'})"
TICKET = """
    from dataclasses import dataclass

    @dataclass
    class Ticket:
        issue: int

    @agent
    def triage():
        return f"issue {use_initial_data(Ticket).issue}"
"""


def variables(project, model, *flags, **options):
    project.agent(SHOW)
    assert project.run(*flags, **options).reply == "done"
    return {name: value for name, value in eval(model.said("system")[0]).items() if value is not None}


@pytest.mark.parametrize(
    "content", [b"\xef\xbb\xbfA=1\nB=2", b"A=1\r\n\r\nB=2\r\n", b"  A = 1 \n# note\nexport B='2'\n"]
)
def test_env_files_as_people_save_them(project, model, content):
    project.write(".env", content)
    assert variables(project, model) == {"A": "1", "B": "2"}


def test_env_values_are_not_mangled(project, model):
    project.write(".env", "A=pa$word\nexport B='x${NOPE}y'\nC=a#b\nD= # note\nE='C:\\new\\tmp'\nF\n")
    assert variables(project, model) == {"A": "pa$word", "B": "x${NOPE}y", "C": "a#b", "D": "", "E": "C:\\new\\tmp"}


def test_the_shell_wins_over_the_env_file(project, model):
    project.write(".env", "A=file\nB=<${A}>")
    assert variables(project, model, env={"A": ""}) == {"A": "", "B": "<>"}


def test_env_values_expand_earlier_names(project, model):
    project.write(".env", 'A=host\nB="http://${A}:${PORT:-80}"\nC=${B:-unused}/${D}\nD=late')
    assert variables(project, model) == {"A": "host", "B": "http://host:80", "C": "http://host:80/${D}", "D": "late"}


def test_an_env_file_that_expands_without_bound_is_refused(project):
    project.write(".env", "A=x\n" + "A=${A}${A}\n" * 100)
    assert "over the limit" in project.run().error("config_invalid")


def test_a_line_that_cannot_be_read_is_named_but_not_shown(project):
    project.write(".env", "A=1\n\nmy key: hunter2\nB='open\nC=3\nD='hunter2'\n")
    run = project.run()
    assert ".env:3 " in run.stderr and ".env:4-6 " in run.stderr
    assert "hunter2" not in run.stderr


def test_an_env_file_from_a_pipe_replaces_the_projects(project, model):
    project.write(".env", "A=default\nB=default")
    reader, writer = os.pipe()
    os.write(writer, b"A=piped\n")
    os.close(writer)
    assert variables(project, model, "--env", f"/dev/fd/{reader}", pass_fds=[reader]) == {"A": "piped"}
    os.close(reader)


def test_utf16_without_a_byte_order_mark_is_refused_with_the_cure(project):
    project.write(".env", "A=1\r\n".encode("utf-16-le"))
    message = project.run().error("config_invalid")
    assert ".env" in message
    assert "save it as UTF-8" in message


def test_an_env_file_loads_under_an_ascii_locale(project):
    project.write(".env", "A=Zoë")
    project.agent("os.system('echo $A >seen')\na = agent(lambda: None)")
    assert project.run(env={"LC_ALL": "C", "PYTHONUTF8": "0"}).reply == "done"
    assert (project.root / "seen").read_bytes() == "Zoë\n".encode()


def test_paths_in_flags_hold_when_the_agent_file_changes_folder(project):
    project.agent("os.chdir(os.environ['HOME'])\na = agent(lambda: None)")
    assert project.run("--db", "my.db", "--audit", "audit", "--record", "turns").reply == "done"
    assert all((project.root / name).exists() for name in ("my.db", "audit", "turns"))


def test_a_virtual_environment_named_env_is_skipped(project):
    (project.root / ".env").mkdir()
    assert project.run().reply == "done"


@pytest.mark.parametrize("setting", [{}, {".env": "FLUE_DB=data/a.db"}, {"flue.config.toml": 'db = "data/b.db"'}])
def test_a_subfolder_continues_the_same_conversation(project, setting):
    for name, content in setting.items():
        project.write(name, content)
    (below := project.root / "a/b").mkdir(parents=True)
    assert project.run("--id", "c").envelope["created"] is True
    assert project.run("--id", "c", path="../../agent.py", cwd=below).envelope["created"] is False


def test_a_parent_that_everyone_can_write_to_is_not_the_root(project):
    project.write("flue.config.toml", "planted = true")
    project.root.chmod(0o777)
    agent = project.agent(name="below/agent.py")
    assert project.run(cwd=agent.parent).reply == "done"
    assert (agent.parent / ".flue_cache/run.db").exists()


def test_the_default_store_is_private(project):
    project.run()
    assert stat.S_IMODE((project.root / ".flue_cache/run.db").stat().st_mode) == 0o600


def test_the_default_store_is_ignored_by_git(project):
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    project.run()
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=project.root) == b"?? agent.py\n"


def test_no_store_keeps_nothing(project):
    assert [project.run("--id", "c", "--no-store").envelope["created"] for _ in "12"] == [True, True]
    assert not (project.root / ".flue_cache").exists()


def test_a_db_py_is_never_imported_unasked(project):
    project.write("db.py", "raise SystemExit('imported')")
    assert project.run().reply == "done"


def test_where_the_model_comes_from(project, model):
    def used(*flags, **env):
        project.run(*flags, env=env)
        return model.requests[-1]["model"]

    assert "FLUE_MODEL" in project.run(env={"FLUE_MODEL": None}).error("model_not_found", "error")
    project.write("pyproject.toml", '[tool.flue]\nmodel = "openai-compatible/pyproject"')
    assert used(FLUE_MODEL=None) == "pyproject"
    project.write("flue.config.toml", b'\xef\xbb\xbfmodel = "openai-compatible/org/config"\r\n')
    assert used(FLUE_MODEL=None) == "org/config"
    assert used() == "scripted"
    project.agent("@agent\ndef a(): use_model('openai-compatible/hook')")
    assert used() == "hook"
    assert used("--model", "openai-compatible/flag") == "flag"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("flue.config.toml", "modle = 'x'", "modle"),
        ("flue.config.toml", "db = x\n", "line 1"),
        ("flue.config.toml", "[providers.mine]\nurl = 'x'", "base_url"),
        ("pyproject.toml", "[tool.flue]\ndb = 5", "$.db"),
        ("flue.config.ts", "export default {}", "flue.config.toml"),
    ],
)
def test_a_wrong_config_names_its_file(project, name, content, words):
    project.write(name, content)
    message = project.run().error("config_invalid", "error")
    assert name in message
    assert words in message


def test_a_backup_of_the_config_stops_nothing(project):
    for ending in ("toml~", "toml.bak", "toml.orig", "toml.example", "example.toml"):
        project.write(f"flue.config.{ending}", "not = valid = TOML")
    assert project.run().reply == "done"


def test_each_agent_has_its_own_case_sensitive_ids(project):
    project.agent("a = agent(lambda: None, name='a')\nb = agent(lambda: None, name='b')")
    runs = [("a", "Id"), ("a", "id"), ("b", "id"), ("a", "../' ü\n"), ("a", "id")]
    assert [project.run("--name", name, "--id", id).envelope["created"] for name, id in runs] == [True] * 4 + [False]


def test_new_refuses_an_existing_conversation(project):
    uid = project.run("--id", "c", "--new").envelope["uid"]
    again = project.run("--id", "c", "--new")
    again.error("agent_instance_exists", "error")
    assert again.envelope["error"]["details"] == {"uid": uid}


def test_a_uid_names_exactly_one_conversation(project):
    uid = project.run("--id", "c").envelope["uid"]
    assert project.run("--id", "c", "--uid", uid).envelope["uid"] == uid
    assert project.run("--uid", uid).envelope["id"] == "c"
    project.run("--uid", "inst_other").error("agent_instance_not_found", "error")
    project.run("--id", "c", "--uid", "inst_other").error("agent_instance_not_found", "error")
    project.run("--id", "other", "--uid", uid).error("agent_instance_not_found", "error")


def test_a_failure_before_admission_does_not_use_up_new(project):
    project.agent(TICKET)
    good = ("--id", "c", "--new", "--data", '{"issue": 7}')
    assert "$.issue" in project.run(*good[:-1], '{"issue": "x"}').error("invalid_request", "error")
    assert "issue" in project.run(*good[:-2]).error("invalid_request", "error")
    assert "ANTHROPIC_API_KEY" in project.run(*good, "--model", "anthropic/x").error("credentials_missing", "error")
    project.run(*good, "--model", "nobody/x").error("model_not_found", "error")
    assert project.run(*good).envelope["created"] is True


def test_a_continued_conversation_keeps_its_first_data(project, model):
    project.agent(TICKET)
    project.write("data.json", b'\xef\xbb\xbf{"issue": 7}\r\n')
    model.script(say("ok"))
    assert project.run("--id", "c", "--data", "@data.json").reply == "ok"
    assert project.run("--id", "c", "--data", '"does not fit"').reply == "ok"
    assert model.said("system") == ["issue 7"]

"""Importing the agent file and choosing the agent."""

import subprocess
import sys

import pytest

from tests.support.command import HELLO

TEAM = """
    @agent
    def first(): return "one"

    @agent(name="second-shift")
    def second(): return "two"
"""


def test_a_module_in_a_package_imports_relatively_from_anywhere_and_through_a_link(project, model, tmp_path):
    for name in ("src/pkg/__init__.py", "src/pkg/agents/__init__.py"):
        project.write(name, "")
    project.write("src/pkg/util.py", "WORD = 'relative'")
    source = "from ..util import WORD\nimport pkg.util\n@agent\ndef a(): return f'{WORD} {__name__}'"
    (project.root / "link.py").symlink_to(project.agent(source, "src/pkg/agents/a.py"))
    for path, cwd in (("link.py", None), (project.root / "src/pkg/agents/a.py", tmp_path / "home")):
        assert project.run(path=path, cwd=cwd).reply == "done"
        assert model.said("system") == ["relative pkg.agents.a"]


def test_a_loose_file_imports_its_siblings_before_installed_packages(project, model):
    project.write("loose/helper.py", "WORD = 'sibling'")
    project.write("loose/trustme.py", "WORD = 'mine'")
    source = "import helper, trustme\n@agent\ndef a(): return helper.WORD + trustme.WORD"
    (project.root / "link.py").symlink_to(project.agent(source, "loose/a.py"))
    assert project.run(path="link.py").reply == "done"
    assert model.said("system") == ["siblingmine"]


@pytest.mark.parametrize(
    "name",
    ["email.py", "mcp.py", "flue.py", "http.py", "my agent.v2.py", "1-st.py", "助手.py", "script", "__main__.py"],
)
def test_any_file_name_works(project, name):
    needs_its_module = "import dataclasses, pickle\n@dataclasses.dataclass\nclass P: x: 'int'\npickle.dumps(P(1))"
    project.agent(needs_its_module + "\nhello = agent(lambda: None)", name)
    assert project.run(path=name).reply == "done"


def test_files_beside_the_agent_do_not_shadow_the_runner(project):
    for name in ("json", "http", "email", "yaml", "random", "httpx", "sqlite3", "click", "docstring_parser", "hashlib"):
        project.write(f"{name}.py", "raise SystemExit('shadowed')")
    assert project.flue("run", "agent.py", "-m", "hi", "-d", "task").status == 0
    command = [sys.executable, "-m", "flue", "run", "agent.py", "-m", "hi"]
    assert subprocess.run(command, cwd=project.root, env=project.env, capture_output=True).stdout == b"done\n"


def test_a_sibling_that_cannot_be_had_is_named(project):
    project.write("email.py", "def send(): ...")
    project.agent("from email import send")
    assert f"{project.root / 'email.py'} has the name" in project.run().error("module_load_failed")


def test_an_edit_in_the_same_second_is_seen_and_nothing_is_left_beside_the_file(project, model):
    for word in ("one", "two"):
        project.agent(f"@agent\ndef a(): return {word!r}")
        project.run()
        assert model.said("system") == [word]
    assert sorted(path.name for path in project.root.iterdir()) == [".flue_cache", ".git", "agent.py"]


def test_a_file_saved_on_windows_loads(project):
    project.write("agent.py", b"\xef\xbb\xbffrom flue import agent\r\n@agent\r\ndef a():\r\n    return 'x'\r\n")
    assert project.run().reply == "done"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def broken(:", ["agent.py:2", "SyntaxError"]),
        ("\n\n1 / 0", ["agent.py:3", "ZeroDivisionError"]),
        ("sys.exit(0)", ["agent.py:2", "sys.exit(0)"]),
        ("import no_such_package", ["agent.py:2", "no_such_package", sys.executable, "python -m flue"]),
        ("@agent\nasync def a(): ...", ["agent.py:2", "async def"]),
        ("use_model('a/b')", ["agent.py:2", "outside a render"]),
    ],
)
def test_a_failed_import_shows_the_users_own_line(project, source, words):
    project.agent(source if not source.startswith("\n") else "#" + source[1:])
    run = project.run()
    assert all(word in run.error("module_load_failed", "error") for word in words)
    assert "loader.py" not in run.envelope["error"]["dev"]
    assert not (project.root / ".flue_cache").exists()


def test_a_missing_file_gets_a_suggestion(project):
    assert "Did you mean agent.py" in project.run(path="agent").error("module_not_found")
    assert "folder" in project.run(path=".").error("module_not_found")


def test_several_agents_need_a_name(project, model):
    project.agent(TEAM)
    assert "first, second-shift" in project.run().error("agent_ambiguous")
    assert "an agent named 'second-shift'" in project.run("--name", "second").error("agent_not_found")
    assert project.run("--name", "second-shift").envelope["agent"] == "second-shift"
    assert model.said("system") == ["two"]


def test_imported_agents_count_only_if_they_are_exported(project):
    project.agent(TEAM, "team.py")
    project.agent("from team import first")
    assert "list it in __all__" in project.run().error("agent_not_found")
    project.agent("from team import first, second\n__all__ = ['first']")
    assert project.run().envelope["agent"] == "first"


def test_what_was_found_instead_of_an_agent_is_said(project):
    project.write("agent.py", "def hello(): ...\nagent = {}")
    assert "hello (function), agent (dict)" in project.run().error("agent_not_found")


def test_two_agents_with_one_name_are_refused(project):
    project.agent(HELLO + "\n    other = agent(lambda: None, name='hello')")
    assert "duplicate" in project.run().error("agent_ambiguous")

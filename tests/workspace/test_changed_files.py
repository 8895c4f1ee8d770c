"""The envelope's `artifacts`."""

import pytest

from tests.support.workspace import commit, edit, git, needs_bubblewrap, write


@pytest.fixture(params=["local", pytest.param("isolated", marks=needs_bubblewrap)])
def changed(request, session):
    def changed(*steps, **options):
        session(*steps, flags=["--sandbox", request.param], **options)
        return session.run.envelope.get("artifacts", [])

    return changed


def test_new_changed_and_removed_files_are_listed(project, changed):
    commit(project, dict.fromkeys(("edited", "removed", "committed", "reverted", "untouched"), "old"))
    project.write("reverted", "the user's")
    commands = "echo new | tee edited committed made; rm removed; git commit -qm new committed; git checkout reverted"
    assert changed(commands) == ["committed", "edited", "made", "removed", "reverted"]


def test_files_that_end_as_they_began_are_left_out(project, changed):
    commit(project, {"a": "old", "b": "old", ".gitignore": "build\n"})
    project.write("a", "the user's")
    commands = "git stash; git stash pop; git commit -qam mine; touch b build; rm scratch"
    assert changed(write("scratch"), commands) == []


def test_files_outside_a_repository_are_listed(project, changed):
    project.write("a", "old")
    project.write("b", "old")
    assert changed("echo new > a; mkdir -p d node_modules; touch d/c node_modules/x") == ["a", "d/c"]


def test_a_run_without_commands_lists_what_the_file_tools_changed(project, changed):
    project.write("a", "old")
    assert changed(edit("a", "old", "new"), write("b/c")) == ["a", "b/c"]


def test_files_in_a_submodule_are_listed(project, changed):
    commit(project, dict.fromkeys(("edited", "committed", "the-users", "untouched"), "old"))
    git(project, "clone", "-q", ".", "../library")
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "part")
    project.write("part/the-users", "mine")
    commands = "cd part; echo new | tee edited committed made; git commit -qm new committed"
    assert changed(commands) == ["part/committed", "part/edited", "part/made"]


def test_paths_start_at_the_workspace(project, changed):
    commit(project, {"part/a": "", "b": ""})
    assert changed("echo new | tee a ../b", cwd=project.root / "part") == ["../b", "a"]

import subprocess

import pytest


def git(project, *arguments, folder="."):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(
        ["git", *identity, *arguments], cwd=project.root / folder, env=project.env, text=True
    )


@pytest.fixture
def repository(project):
    project.write("entry.py", "import sqlalchemy\ndb = sqlalchemy.create_engine('sqlite:///app.db')")
    git(project, "init", "-q")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Start")
    return project


@pytest.mark.parametrize("db", ["runs.db", "data/deep/runs.db", "#odd [name] *.db", "entry.py"])
def test_git_ignores_a_new_store_but_not_its_neighbours(repository, db):
    repository.write("data/deep/notes.txt", "")
    assert repository.run("--db", db).status == 0
    assert git(repository, "status", "--porcelain", "-uall") == "?? data/deep/notes.txt\n"


def test_git_ignores_a_new_store_in_a_linked_worktree(repository):
    git(repository, "worktree", "add", "-q", "../linked")
    assert repository.run("--db", "../linked/runs.db").status == 0
    assert git(repository, "status", "--porcelain", "-uall", folder="../linked") == ""


def test_the_users_own_patterns_are_kept(repository):
    repository.write(".git/info/exclude", b"mine")
    repository.write("mine", "")
    repository.run("--db", "runs.db")
    assert git(repository, "status", "--porcelain") == ""


def test_the_default_store_leaves_the_git_folder_alone(repository):
    exclude = repository.write(".git/info/exclude", b"")
    repository.run()
    assert exclude.read_bytes() == b""

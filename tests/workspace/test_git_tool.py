"""What `ask` and `plan` see of git, and what the coding agent is told at the start."""

import json
import os
import time

import pytest

from tests.support.model import call, say
from tests.support.workspace import git, read


def look(command, **more):
    return "git", {"command": command, **more}


@pytest.fixture
def repository(project):
    project.write("src/a.txt", "one\n")
    git(project, "init", "-q", "-b", "main")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "First commit")
    project.write("src/a.txt", "two\n")
    return project


@pytest.fixture
def ask(repository, model):
    def ask(*calls, flags=(), **options):
        model.script(call(*calls), say("done"))
        assert repository.flue("code", "--mode=ask", "--json", "-m", "hi", *flags, **options).reply == "done"
        return model.said("tool")

    return ask


def test_ask_sees_the_changes_and_the_history(ask):
    status, diff, log, commit = ask(look("status"), look("diff"), look("log"), look("show", path="src"))
    assert status == "## main\n M src/a.txt"
    assert diff.endswith("-one\n+two")
    assert log.endswith("Test: First commit")
    assert "First commit" in commit
    assert commit.endswith("+one")


def test_a_range_is_compared(repository, ask):
    git(repository, "commit", "-qam", "Second commit")
    nothing, diff = ask(look("diff"), look("diff", revision="HEAD~1..HEAD"))
    assert nothing == "No differences."
    assert diff.endswith("-one\n+two")


def test_show_keeps_to_the_commit_that_was_named(repository, ask):
    repository.write("other.txt", "other\n")
    git(repository, "add", "other.txt")
    git(repository, "commit", "-qm", "Second commit")
    (commit,) = ask(look("show", path="src"))
    assert commit.endswith("Second commit")


def test_a_repository_without_commits_has_a_diff(repository, ask):
    git(repository, "checkout", "-q", "--orphan", "new")
    assert ask(look("diff", path="src"))[0].endswith("+two")


def test_a_subfolder_sees_only_its_own_changes(repository, ask):
    repository.write("agent.py", "elsewhere")
    (diff,) = ask(look("diff"), cwd=repository.root / "src")
    assert "b/a.txt" in diff
    assert "elsewhere" not in diff


def test_the_git_tool_is_offered_only_on_request(perform, model):
    perform(read("agent.py"))
    assert "git" not in model.tools()


@pytest.mark.parametrize("revision", ["--output=written", "HEAD:src/a.txt", "HEAD --output=written", "/etc/passwd"])
def test_a_revision_is_only_a_revision(repository, ask, revision):
    results = ask(*(look(command, revision=revision) for command in ("diff", "log", "show")))
    assert all("revision must be" in result or "git failed" in result for result in results)
    assert not (repository.root / "written").exists()


def test_a_diff_leaves_out_hidden_files(repository, ask):
    repository.write(".env", "NOTE=committed\n")
    git(repository, "add", "-f", ".env")
    git(repository, "commit", "-qm", "Add .env")
    repository.write(".env", "NOTE=needle\n")
    diff, refused = ask(look("diff"), look("diff", path=".env"))
    assert "+two" in diff
    assert "needle" not in diff
    assert "off limits" in refused


def test_git_runs_no_configured_program_and_writes_nothing(repository, ask, model):
    program = repository.write("../program", '#!/bin/sh\ntouch "$0.ran"\n')
    program.chmod(0o755)
    repository.write(".gitattributes", "* filter=mine diff=mine\n")
    repository.write(".git/hooks/post-index-change", program.read_text().replace("$0", str(program))).chmod(0o755)
    settings = "core.fsmonitor core.pager diff.external diff.mine.command diff.mine.textconv filter.mine.clean"
    for name in (*settings.split(), "filter.mine.process", "gpg.program"):
        git(repository, "config", name, str(program))
    git(repository, "config", "filter.mine.required", "true")
    os.utime(repository.root / "agent.py", (0, 0))  # git would note the new time in its index
    index = (repository.root / ".git/index").read_bytes()
    results = ask(*map(look, ("status", "diff", "log", "show")))
    assert "+two" in results[1]
    assert " M src/a.txt" in model.said("user")[-1]
    assert not program.with_name("program.ran").exists()
    assert (repository.root / ".git/index").read_bytes() == index


def test_the_start_is_described_once_outside_the_instructions(ask, model):
    ask(read("agent.py"))
    message, status = model.said("user")
    assert message == "hi"
    for fact in (time.strftime("%Y-"), os.uname().machine, "## main", " M src/a.txt", "First commit"):
        assert fact in status
        assert fact not in model.said("system")[0]


def test_a_recording_replays_after_gits_state_has_changed(repository, ask, model):
    ask(read("agent.py"), flags=["--record", "../tape.jsonl"])
    git(repository, "commit", "-qam", "Second commit")
    assert repository.flue("code", "--mode=ask", "--json", "-m", "hi", "--replay", "../tape.jsonl").reply == "done"
    assert len(model.requests) == 2


@pytest.mark.parametrize("mode", ["agent", "ask"])
def test_the_first_request_stays_under_8_kb(repository, model, mode):
    for number in range(30):
        repository.write(f"a-file-that-is-not-yet-tracked-{number}.txt", "")
    assert repository.flue("code", "--mode", mode, "--approval=allow", "--json", "-m", "hi").reply == "done"
    assert len(json.dumps(model.requests[0], separators=(",", ":"))) < 8000

"""Git in the isolated shell does what it does on the host, or the model is told why not."""

import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.command import finish, wait_until
from tests.support.model import call, say
from tests.support.workspace import bash, commit, edit, failed, git, needs_bubblewrap, read, write

pytestmark = [needs_bubblewrap, pytest.mark.slow]  # each test starts a sandbox, and several processes in it

COMMIT = "git commit -qm new --allow-empty"
PYPROJECT = '[project]\nversion = "{}"\n\n\n\n\ndependencies = [{}]\n\n[tool.flue]\nmodel = "flue/echo"\n'


@pytest.fixture(autouse=True)
def repository(project):
    commit(project, {"a.py": "a\n", ".gitignore": "agent.py\n"})


def diverge(project, theirs, ours):
    git(project, "checkout", "-qb", "other")
    commit(project, theirs)
    git(project, "checkout", "-q", "main")
    commit(project, ours)


def test_the_users_config_holds_with_the_files_it_names_but_without_credentials(project, shell):
    files = {
        ".gitconfig": '[include]\npath = ~/common\n[includeIf "gitdir:project/"]\npath = work\n[a]\ntoken = needle',
        "common": "[core]\nexcludesFile = ~/ignored\nattributesFile = ~/attributes\n[commit]\ntemplate = ~/message",
        "work": '[user]\nname = "W \\"#1\\" X"\nemail = w@example.com\nuseConfigOnly\n[http]\nextraHeader = needle',
        "ignored": "notes.md",
        "attributes": "a.py marked",
        "message": "Why:",
    }
    for name, text in files.items():
        project.write(f"../home/{name}", f"{text}\n")
    notes = project.write("notes.md", "mine")
    _, attribute, author, everything = shell(
        "git clean -fd",
        "git check-attr marked a.py",
        "GIT_EDITOR='sed -i s/:/./' git commit -q --allow-empty && git log -1 --format='%an %s'",
        "git config --list; cat ~/.gitconfig ~/work",
    )
    assert (notes.exists(), attribute, author) == (True, "a.py: marked: set\n", 'W "#1" X Why.\n')
    assert "needle" not in everything


def test_the_users_config_is_found_in_another_config_folder(project, shell):
    ignore = project.write("../home/settings/git/ignore", "notes.md\n")
    notes = project.write("notes.md", "mine")
    shell("git clean -fd", env={"XDG_CONFIG_HOME": ignore.parent.parent})
    assert notes.exists()


def test_a_checkouts_config_cannot_name_what_is_shown(project, shell):
    git(project, "config", "core.excludesFile", project.write("../home/private", "needle"))
    assert "No such file" in shell("cat ~/private")[0]


def test_git_passes_over_what_it_could_not_remove(project, shell):
    kept = [project.write(name, "") for name in (".env", "[a] b/.env.local")]
    new = project.write("new.py", "work")
    project.write("a.py", "b\n")
    project.write(".git/info/exclude", "notes.md")
    kept.append(project.write("notes.md", ""))
    results = shell("git stash -qu && cat a.py && git stash pop -q && cat new.py", "git clean -fd")
    assert results == ["a\nwork", "Removing new.py\n"]
    assert (new.exists(), all(file.exists() for file in kept)) == (False, True)


def test_the_store_is_ignored_by_a_new_repository_too(project, shell):
    project.write("../new/.flue_cache/run.db", "")
    assert shell("git init -q && git clean -fd", sandbox="isolated('../new')") == ["(no output)"]


def test_git_can_commit_in_a_submodule(project, shell):
    git(project, "clone", "-q", ".", "../library")
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "part")
    assert shell(f"{COMMIT} && git log --format=%s", sandbox="isolated('part')") == ["new\nsaved\n"]
    project.write("../stranger/.git", f"gitdir: {project.root}/.git/modules/part\n")
    assert "not a git repository" in shell("git log", sandbox="isolated('../stranger')")[0]


@pytest.fixture
def conflict(project):
    """Two branches that disagree in pyproject.toml, but not on flue's table."""
    commit(project, {"pyproject.toml": PYPROJECT.format(1, "")})
    diverge(project, {"pyproject.toml": PYPROJECT.format(2, "'httpx'")}, {"pyproject.toml": PYPROJECT.format(3, "")})
    return project.root / "pyproject.toml"


def test_a_conflict_in_pyproject_can_be_resolved(conflict, perform):
    def attempt(*calls):
        assert not any("protected" in result for result in perform(*calls, sandbox="isolated()"))
        return conflict.read_text()

    merge, resolved = bash("git merge other"), PYPROJECT.format(3, "'httpx'")
    assert attempt(merge, bash("grep -q httpx pyproject.toml && git merge --abort")) == PYPROJECT.format(3, "")
    assert attempt(merge, bash("git checkout --theirs pyproject.toml")) == PYPROJECT.format(2, "'httpx'")
    assert (
        attempt(bash("git checkout -m pyproject.toml"), read("pyproject.toml"), write("pyproject.toml", resolved))
        == resolved
    )


def test_a_broken_pyproject_is_no_way_for_file_tools_to_change_the_table(conflict, perform):
    table = PYPROJECT.format(3, "").replace("flue/echo", "other/model")
    _, broken, *refused = perform(
        read("pyproject.toml"),
        edit("pyproject.toml", "[project]", "[project"),
        edit("pyproject.toml", "flue/echo", "other/model"),
        write("pyproject.toml", table),
        sandbox="isolated()",
    )
    assert "Edited" in broken
    assert all("protected" in result for result in refused)
    assert "flue/echo" in conflict.read_text()


def test_a_command_that_a_hidden_file_stops_half_way_is_explained(project, shell):
    project.write("api/.env", "")
    assert "only partly done" in shell("rm -rf api")[0]


def test_branches_that_differ_in_settings_can_be_switched(project, session):
    diverge(project, {".mcp.json": "{}", "flue.config.toml": "", ".env": "A=1"}, {"b.py": ""})
    session("git checkout -q other", "echo b > a.py; git commit -qam edit", "git checkout -q main")
    assert git(project, "status", "-s") == ""
    assert {".mcp.json", "flue.config.toml", ".env"} < set(git(project, "ls-tree", "--name-only", "other").split())


def test_git_passes_over_the_users_change_to_a_tracked_secret(project, session):
    commit(project, {".npmrc": "fund=false\n"})
    secret = project.write(".npmrc", "fund=false\n_authToken=needle\n")
    results = session("cat .npmrc", "echo b > a.py; git stash -q && git stash pop -q && git commit -qam b; git diff")
    assert results == ["fund=false\n", "(no output)"]
    assert ("needle" in secret.read_text(), git(project, "status", "-s")) == (True, " M .npmrc\n")


def test_git_can_commit_in_a_linked_work_tree(project, shell):
    git(project, "worktree", "add", "-q", "../tree")
    hook = f"touch {project.root}/.git/hooks/pre-commit"
    committed, *refused = shell(COMMIT, hook, "echo > .git", f"cat {project.root}/a.py", sandbox="isolated('../tree')")
    assert (committed, failed(refused)) == ("(no output)", True)


@pytest.mark.parametrize("command", ["git worktree prune", "git -c gc.worktreePruneExpire=now gc -q"])
@pytest.mark.parametrize("added_during_the_run", [False, True])
def test_a_work_tree_that_the_shell_cannot_see_is_not_pruned(project, session, command, added_during_the_run):
    def add_work_tree():
        git(project, "worktree", "add", "-q", "../tree")
        project.write("../tree/staged.py", "work")
        git(project, "-C", "../tree", "add", "staged.py")

    steps = ["true", add_work_tree] if added_during_the_run else [add_work_tree]
    assert session(*steps, command)[-1] == "(no output)"
    assert git(project, "-C", "../tree", "show", ":staged.py") == "work"
    assert "/tree " in git(project, "worktree", "list")


def test_a_run_that_starts_in_a_subfolder_can_write_the_whole_checkout(project, session):
    commit(project, {"part/file": ""})
    diverge(project, {"a.py": "other\n"}, {"b.py": ""})
    session("git checkout -q other", edit("../a.py", "other", "edited"), cwd=project.root / "part")
    assert git(project, "status", "-sb") == "## other\n M a.py\n"


def test_the_model_is_told_that_git_only_reads_in_a_named_subfolder(project, session, model):
    commit(project, {"part/file": ""})
    log, refused = session("git log -1 --format=%s", COMMIT, flags=["--cwd", "part"])
    assert (log, "Read-only" in refused) == ("saved\n", True)
    assert "git can only read" in model.said("system")[0]


def test_gits_settings_are_read_only(project, shell):
    git(project, "config", "core.hooksPath", "scripts/hooks")
    project.write("scripts/hooks/README", "")
    assert failed(
        shell(
            "echo x >> .git/config",
            "git config core.fsmonitor true",
            *(f"echo x > {name}/pre-commit" for name in (".git/hooks", "scripts/hooks")),
            *(f"mv {name} other" for name in (".git", ".git/hooks", "scripts", ".flue_cache")),
        )
    )


def test_files_can_be_moved_out_of_a_folder_that_holds_hooks(project, shell):
    git(project, "config", "core.hooksPath", "scripts/hooks")
    commit(project, {"scripts/hooks/README": "", "scripts/build": ""})
    assert shell("git mv scripts/build build") == ["(no output)"]


def test_a_config_that_the_host_replaces_is_read_only_again(project, session):
    configure = lambda: git(project, "config", "user.name", "New")  # noqa: E731
    assert "Read-only" in session("true", configure, "echo x >> .git/config")[1]


CACHED = "node_modules/sub"
HOOK = "printf '#!/bin/sh\\ntouch %s\\n' $RAN > $hook; chmod +x $hook"
MONITOR = 'git config -f $config core.fsmonitor "touch $RAN"'


@pytest.mark.parametrize(
    "attempt",
    [
        f"cp -r .git evil; config=evil/config; {MONITOR}; echo ../evil > .git/commondir",
        f"config=.git/config.worktree; {MONITOR}",
        f"mkdir hooks; hook=hooks/pre-commit; {HOOK}",
        f"mkdir evil; ln -s evil hooks; hook=evil/pre-commit; {HOOK}",
        f"git init -q sub; (cd sub; {COMMIT}); git add sub; config=sub/.git/config; {MONITOR}",
        f"git init -q {CACHED}; (cd {CACHED}; {COMMIT}); git add -f {CACHED}; config={CACHED}/.git/config; {MONITOR}",
        f"cp -r .git/* .; rm .git/HEAD; git config -f config core.worktree $PWD; config=config; {MONITOR}",
        f"mkdir hooks; (sleep 0.1; hook=hooks/pre-commit; {HOOK}; touch written) &",
    ],
)
def test_new_metadata_does_not_make_the_hosts_git_run_a_program(project, shell, attempt):
    git(project, "config", "extensions.worktreeConfig", "true")
    git(project, "config", "core.hooksPath", "hooks")
    wait = ["until [ -e written ]; do sleep 0.01; done"] if attempt.endswith("&") else []
    results = shell(f"RAN={project.root}/ran; {attempt}", *wait)
    subprocess.run(f"git status; {COMMIT}", shell=True, cwd=project.root, env=project.env, capture_output=True)
    assert not (project.root / "ran").exists()
    assert "renamed to" in "".join(results) or "sub" in attempt


@pytest.mark.parametrize(
    "change",
    [
        "touch .git/hooks/pre-commit",
        "git config core.fsmonitor true",
        "ln .git/config other-name",
        "rm -r .git/hooks && mkdir mine && ln -s ../mine .git/hooks",
        "echo .. > .git/commondir",
        "mv .git mine; echo gitdir: mine > .git",
    ],
)
def test_what_a_new_repository_could_run_is_set_aside(project, shell, change):
    project.write("../new/file", "")
    assert "renamed to" in shell("git init -q", change, sandbox="isolated('../new')")[1]


@pytest.mark.parametrize("config", [".git/config.worktree", "sub/.git/config"])
def test_new_metadata_is_set_aside_after_a_kill(project, model, config):
    plant = f"git init -q sub; git config -f {config} core.fsmonitor true"
    model.script(call(bash(f"{plant}; touch begun; sleep 600")), say("done"))
    process = project.start("code", "-m", "go")
    wait_until((project.root / "begun").exists)
    process.kill()
    finish(process)
    wait_until(lambda: [*project.root.glob(f"{config}.refused-*")])
    assert not (project.root / config).exists()


def test_the_users_settings_stay_after_a_kill(project, model):
    def add_repository(request):
        time.sleep(0.02)  # File times come from a coarse clock.
        git(project, "init", "-q", "mine")
        git(project, "-C", "mine", "config", "core.pager", "less")
        time.sleep(0.05)
        return call(bash("git init -q a; git init -q z; touch {a,z}/.git/hooks/pre-commit begun; sleep 600"))

    hook = project.write(".git/hooks/pre-commit", "mine")
    model.script(call(bash("true")), add_repository)
    process = project.start("code", "-m", "go")
    wait_until((project.root / "begun").exists)
    watchers = psutil.Process(process.pid).children()
    process.kill()
    finish(process)
    wait_until(lambda: not any(map(is_alive, watchers)))
    assert sorted(path.parts[-3] for path in project.root.rglob("*.refused-*")) == ["a", "z"]
    assert hook.exists()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_user_is_told_what_was_set_aside(session):
    session("git config -f .git/config.worktree core.fsmonitor true", "true")
    assert any(line.startswith("·") and "config.worktree is new" in line for line in session.run.stderr.splitlines())


def test_plain_new_repositories_are_kept(project, session):
    results = session(
        "git worktree add -q tree && git clone -q . copy && git init -q fresh",
        f"cd fresh && git config user.name N && git remote add origin ../copy && {COMMIT}",
    )
    assert results == ["(no output)"] * 2
    assert not [*project.root.rglob("*.refused-*")]


def test_a_hook_that_the_user_adds_between_commands_stays(project, session):
    git(project, "config", "core.hooksPath", "hooks")
    _, result = session("true", lambda: project.write("hooks/pre-commit", "mine"), "echo x > hooks/pre-commit")
    assert ("Read-only" in result, (project.root / "hooks/pre-commit").read_text()) == (True, "mine")


def test_a_repository_that_the_user_adds_between_commands_stays_whole(project, session):
    def add_repository():
        time.sleep(0.02)  # File times come from a coarse clock.
        git(project, "init", "-q", "mine")
        git(project, "-C", "mine", "config", "core.pager", "less")
        time.sleep(0.05)

    session("true", add_repository, "true")
    assert git(project, "-C", "mine", "config", "core.pager") == "less\n"

"""Git in the isolated shell does what it does on the host, or the model is told why not."""

import pytest

from tests.support.workspace import bash, edit, git, glob, grep, needs_bubblewrap, write

pytestmark = needs_bubblewrap

PYPROJECT = '[project]\nversion = "{}"\n\n\n\n\ndependencies = [{}]\n\n[tool.flue]\nmodel = "flue/echo"\n'


@pytest.fixture(autouse=True)
def repository(project):
    project.write("../home/.gitconfig", "[user]\nname = T\nemail = t@example.com\n")
    git(project, "init", "-qb", "main")
    commit(project, {"a.py": "a\n"})


def commit(project, files):
    for name, text in files.items():
        project.write(name, text)
    git(project, "add", *files)
    git(project, "commit", "-qm", "saved")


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


def test_stash_and_clean_pass_over_what_they_could_not_remove(project, shell):
    kept = [project.write(name, "") for name in (".mcp.json", "[a] b/.env.local")]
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


def test_a_command_that_a_protected_file_stops_half_way_is_explained(project, shell):
    commit(project, {".mcp.json": "{}"})
    diverge(project, {".mcp.json": "{ }"}, {"b.py": ""})
    project.write("node_modules/x/.env", "")
    assert all("only partly done" in result for result in shell("git checkout other", "rm -rf node_modules"))


def test_git_can_be_read_in_a_submodule(project, shell):
    git(project, "clone", "-q", ".", "../library")
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "part")
    assert shell("git status -s && git log --format=%s", sandbox="isolated('part')") == ["saved\n"]
    project.write("../stranger/.git", f"gitdir: {project.root}/.git/modules/part\n")
    assert "not a git repository" in shell("git log", sandbox="isolated('../stranger')")[0]


@pytest.fixture
def conflict(project):
    """Two branches that disagree in pyproject.toml, but not on flue's table."""
    commit(project, {"pyproject.toml": PYPROJECT.format(1, "")})
    diverge(project, {"pyproject.toml": PYPROJECT.format(2, "'httpx'")}, {"pyproject.toml": PYPROJECT.format(3, "")})
    return project.root / "pyproject.toml"


def test_a_conflict_in_pyproject_can_be_made_and_resolved(conflict, perform):
    def attempt(*calls):
        assert not any("protected" in result for result in perform(*calls, sandbox="isolated()"))
        return conflict.read_text()

    merge, resolved = bash("git merge other"), PYPROJECT.format(3, "'httpx'")
    assert attempt(merge, bash("grep -q httpx pyproject.toml && git merge --abort")) == PYPROJECT.format(3, "")
    assert attempt(merge, bash("git checkout --theirs pyproject.toml")) == PYPROJECT.format(2, "'httpx'")
    assert attempt(bash("git checkout -m pyproject.toml"), write("pyproject.toml", resolved)) == resolved


def test_a_broken_pyproject_is_no_way_to_change_the_table(conflict, perform):
    table = PYPROJECT.format(3, "").replace("flue/echo", "other/model")
    broken, *refused = perform(
        edit("pyproject.toml", "[project]", "[project"),
        edit("pyproject.toml", "flue/echo", "other/model"),
        write("pyproject.toml", table),
        bash("sed -i s/echo/other/ pyproject.toml"),
        sandbox="isolated()",
    )
    assert "Edited" in broken
    assert all("protected" in result for result in refused)
    assert "flue/echo" in conflict.read_text()


def test_what_is_set_aside_is_neither_found_nor_committed(project, perform):
    _, found, listed, added = perform(
        bash("echo needle | tee .env > .mcp.json"),
        grep("needle"),
        glob("**/*{.env,.mcp.json}"),
        bash("git add -An"),
        sandbox="isolated()",
    )
    assert (found, listed, added) == ("No matches found.", "No files found.", "(no output)")
    assert git(project, "status", "-s") == "?? agent.py\n"
    assert [file.read_text() for file in project.root.glob(".flue_cache/refused-*")] == ["needle\n"] * 2


@pytest.mark.parametrize("cache", ["ln -s .. .flue_cache", "mkdir -m 0 .flue_cache", "touch .flue_cache"])
def test_setting_aside_works_whatever_the_command_left(project, shell, cache):
    project.write("part/file", "")
    shell(f"{cache}; mkdir -m 0 .mcp.json", sandbox="isolated('part')")
    assert not (project.root / "part/.mcp.json").exists()
    assert len([*project.root.glob("part/.flue_cache/refused-*")]) == 1

"""Random everyday commands leave the same work tree in the isolated shell as on the host."""

import random
import shutil
import subprocess

import pytest

from tests.support.workspace import commit, git, needs_bubblewrap

pytestmark = needs_bubblewrap

FILES = [
    "a.txt",
    "src/b.txt",
    "src/deep/c.txt",
    ".mcp.json",
    "flue.config.toml",
    "pyproject.toml",
    "src/.env",
    ".npmrc",
]
NEW_FILES = ["new.txt", "src/new.txt", "src/flue.config.toml"]
COMMANDS = [
    *["echo '# {number}' >> {file}"] * 4,
    "sed -i '1i # {number}' {file}",
    "echo '# {number}' > {new}",
    "rm {file}",
    "chmod +x {file}",
    "mv {new} $TMPDIR/parked",
    "mv $TMPDIR/parked {new}",
    "cp -r src copy",
    "rm -rf copy src/deep",
    "git mv src/b.txt {new}",
    "git add -A",
    *["git commit -qam {number}"] * 2,
    "git commit -q --amend --no-edit",
    "git stash",
    "git stash -u",
    *["git stash pop"] * 2,
    "git diff > $TMPDIR/patch; git checkout .",
    "git apply $TMPDIR/patch",
    "git checkout main",
    "git checkout other",
    "git restore {file}",
    "git reset --hard",
    "git reset --soft HEAD~",
    "git clean -fd",
    "git merge --no-edit other || git merge --abort",
    "git rebase other || git rebase --abort",
    "git cherry-pick other",
]
DATES = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'"


def random_commands(seed, count):
    chance = random.Random(seed)
    for number in range(count):
        command = chance.choice(COMMANDS).format(number=number, file=chance.choice(FILES), new=chance.choice(NEW_FILES))
        yield f"{DATES}; ({command}) > /dev/null 2>&1; echo $?"


def work_tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not {".git", ".flue_cache"} & {*path.parts})
    return {str(file.relative_to(folder)): (file.read_bytes(), file.stat().st_mode) for file in files}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_commands_end_with_the_same_work_tree(project, session, seed):
    commit(project, {name: f"# {name}\n" for name in FILES} | {".gitignore": ".env.local\n"})
    git(project, "checkout", "-qb", "other")
    commit(project, {name: f"# other\n# {name}\n" for name in FILES[::2] + FILES[-1:]})
    git(project, "checkout", "-q", "main")
    project.write(".env.local", "NOTE=uncommitted\n")
    twin = shutil.copytree(project.root, project.root.parent / "twin")
    for folder in (project.root, twin):
        git(project, "-C", folder, "update-index", "--refresh")
    env = project.env | {"TMPDIR": str(project.write("../tmp/file", "").parent)}
    commands = list(random_commands(seed, 50))
    on_host = [subprocess.check_output(["bash", "-c", command], cwd=twin, env=env, text=True) for command in commands]
    assert list(zip(commands, session(*commands), strict=True)) == list(zip(commands, on_host, strict=True))
    assert work_tree(project.root) == work_tree(twin)
    assert git(project, "log", "--all", "--format=%H") == git(project, "-C", twin, "log", "--all", "--format=%H")

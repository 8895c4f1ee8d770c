"""Tool calls for scripted models, and marks for tests that need the real programs."""

import shutil
import subprocess
from pathlib import Path

import pytest

from flue.workspace.sandboxes.isolated import isolation_problem

_PROBLEM = isolation_problem(Path(__file__).parent)
needs_bubblewrap = pytest.mark.skipif(bool(_PROBLEM), reason=str(_PROBLEM))
needs_ripgrep = pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")


def read(path, **more):
    return "read", {"path": str(path), **more}


def write(path, content="x"):
    return "write", {"path": str(path), "content": content}


def edit(path, old, new, **more):
    return "edit", {"path": str(path), "old_text": old, "new_text": new, **more}


def bash(command, **more):
    return "bash", {"command": command, **more}


def grep(pattern, **more):
    return "grep", {"pattern": pattern, **more}


def glob(pattern, **more):
    return "glob", {"pattern": pattern, **more}


def git(project, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, cwd=project.root, env=project.env, check=True, capture_output=True, text=True).stdout


def path_without(project, *missing):
    """A PATH with a few everyday programs, but not these."""
    folder = project.root.parent / "bin"
    folder.mkdir(exist_ok=True)
    for name in {"bash", "bwrap", "rg", "touch"} - set(missing):
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    return str(folder)


def commit(project, files):
    """Write and commit these files, in a new repository if there is none."""
    if not (project.root / ".git/HEAD").exists():
        project.write("../home/.gitconfig", "[user]\nname = T\nemail = t@example.com\n")
        git(project, "init", "-qb", "main")
    for name, text in files.items():
        project.write(name, text)
    git(project, "add", *files)
    git(project, "commit", "-qm", "saved")


def failed(results):
    return all("[exit code" in result for result in results)

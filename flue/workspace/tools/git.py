"""Git on the host, for looking only.

A checkout may come from a stranger, with a config that names programs for git to run. Every such setting that these
commands could reach is switched off here, and nothing is written, not even the index.
"""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from flue._util.processes import child_environment
from flue.authoring.tools import ToolError
from flue.workspace.sandboxes.programs import host_program

GitCommand = Literal["status", "diff", "log", "show"]

_LOG_ENTRIES = 50
_SETTINGS = (
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.bigFileThreshold=16m",  # a larger file counts as binary, so its content is not printed
    "core.quotePath=false",
    "color.ui=false",
    "color.diff=false",
    "color.status=false",
    "diff.autoRefreshIndex=false",
    "diff.submodule=short",
    "log.showSignature=false",
    "log.follow=false",
)
# A partial clone would fetch what it lacks, through a command that its config names.
_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
# Looking inside a submodule would start another git, under the submodule's own config.
_SKIP_SUBMODULES = "--ignore-submodules=dirty"
_PATCH = ("--no-ext-diff", "--no-textconv", "--relative", _SKIP_SUBMODULES)
_ONE_LINE = ("--format=%h %ad %an: %s", "--date=short")
# No option, and no `commit:path`, which would name a file that may be hidden.
_REVISION = re.compile(r"(?!-)[^\s:\0]+")


class ReadOnlyGit:
    """Its methods block, and raise ToolError with git's own message."""

    def __init__(self, folder: Path, checkout: Path, timeout: float = 60) -> None:
        program = host_program("git", checkout)
        if not program:
            raise ToolError("git is not installed.")
        if not os.path.exists(checkout / ".git"):
            raise ToolError("The workspace is not in a git repository.")
        self._folder = folder
        self._timeout = timeout
        # With the work tree given, `core.worktree` cannot point git at other files.
        self._command = [program, "--no-pager", f"--work-tree={checkout}"]
        self._configure(_SETTINGS)
        names = self._run("config", "--list", "--name-only", "-z").split("\0")
        filters = {name.rpartition(".")[0] for name in names if name.startswith("filter.")}
        if any("=" in name for name in filters):
            raise ToolError("git's config names a filter that cannot be switched off, so git was not run.")
        self._configure([f"{name}.{key}=" for name in filters for key in ("clean", "smudge", "process", "required")])

    def status(self, path: str = ".") -> str:
        return self._run("status", "--short", "--branch", _SKIP_SUBMODULES, "--", _literal(path))

    def log(self, revision: str = "", path: str = ".", entries: int = _LOG_ENTRIES) -> str:
        paths = [] if path == "." else [_literal(path)]  # with a path, git leaves out merges and empty commits
        return self._run("log", f"--max-count={entries}", *_ONE_LINE, *_revisions(revision), "--", *paths)

    def diff(self, revision: str, path: str, is_hidden: Callable[[str], bool]) -> str:
        """Without a `revision`, all uncommitted changes, staged or not."""
        self._run("rev-parse", "--git-dir")  # outside a repository, `git diff` compares any two files
        revision = revision or self._head_or_empty_tree()
        self._require_commits(revision)
        return self._patch(["diff", *_revisions(revision)], path, is_hidden)

    def show(self, revision: str, path: str, is_hidden: Callable[[str], bool]) -> str:
        revisions = _revisions(revision or "HEAD")
        commit = self._run("log", "--max-count=1", "--format=%H", *revisions, "--").strip()
        if not commit:
            raise ToolError(f"{revision} names no commit.")
        header = self._run("log", "--max-count=1", "--format=medium", commit, "--")
        changes = ["log", "--max-count=1", "--no-walk", "--format=", "-m", "--first-parent", commit]
        return f"{header}\n{self._patch(changes, path, is_hidden)}"

    def _patch(self, arguments: list[str], path: str, is_hidden: Callable[[str], bool]) -> str:
        changed = self._run(*arguments, *_PATCH, "--name-only", "--no-renames", "-z", "--", _literal(path))
        hidden = [name for name in changed.split("\0") if name and is_hidden(name)]
        excluded = [f":(exclude,literal){name}" for name in hidden]
        patch = self._run(*arguments, *_PATCH, "--patch", "--", _literal(path), *excluded)
        return patch + (f"[Left out, because they are off limits: {', '.join(hidden)}]\n" if hidden else "")

    def _require_commits(self, revision: str) -> None:
        """Two blobs could be compared without a path, by which a hidden file is known."""
        for name in self._run("rev-parse", *_revisions(revision), "--").split():
            if name != "--":
                self._run("rev-parse", "--verify", f"{name.removeprefix('^')}^{{tree}}")

    def _head_or_empty_tree(self) -> str:
        try:
            return self._run("rev-parse", "--verify", "HEAD").strip()
        except ToolError:  # there is no commit yet
            return self._run("hash-object", "-t", "tree", "--stdin").strip()

    def _configure(self, settings: Sequence[str]) -> None:
        self._command += [word for setting in settings for word in ("-c", setting)]

    def _run(self, *arguments: str) -> str:
        user_config = {name: os.environ[name] for name in ("XDG_CONFIG_HOME",) if name in os.environ}
        try:
            done = subprocess.run(
                [*self._command, *arguments],
                cwd=self._folder,
                env=child_environment(_ENVIRONMENT | user_config),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._timeout,
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"git took over {self._timeout:g} s. Narrow it with `path`.") from None
        if done.returncode:
            raise ToolError(f"git failed: {done.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout)


def _revisions(revision: str) -> list[str]:
    if revision and not _REVISION.fullmatch(revision):
        raise ToolError("revision must be one commit or range, such as HEAD~2 or main...HEAD. Give a file as `path`.")
    return [revision] if revision else []


def _literal(path: str) -> str:
    return f":(literal){path}"

"""What an agent would otherwise spend its first turn on: the date, the platform and git's state."""

import os
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from flue._util.concurrency import in_background
from flue._util.redaction import mask
from flue._util.text import fix_surrogates
from flue.authoring.tools import ToolError
from flue.workspace.sandboxes.git import checkout_of
from flue.workspace.tools.git import ReadOnlyGit

_GIT_SECONDS = 1.0  # in a huge checkout, the run does not wait for these facts
_CHANGED_FILES = 15
_COMMITS = 3
_LINE_WIDTH = 90
_FRESH_SECONDS = 2.0  # a run that waited longer, as for another on its conversation, asks git again

_asked_early: dict[Path, tuple[float, Future[list[str]]]] = {}


def ask_git_early(folder: Path) -> None:
    """Let git run while the rest of a command starts up."""
    _asked_early[folder] = (time.monotonic(), in_background(lambda: _git_state(folder)))


def describe_start(folder: Path | None) -> str:
    """`folder` is the workspace, if that is on this machine. This blocks while git runs."""
    lines = [f"Date: {time.strftime('%A %Y-%m-%d')}"]
    if folder:
        system = os.uname()
        lines.append(f"Platform: {'macOS' if system.sysname == 'Darwin' else system.sysname} {system.machine}")
        asked_at, early = _asked_early.pop(folder, (0.0, None))
        lines += early.result() if early and time.monotonic() - asked_at < _FRESH_SECONDS else _git_state(folder)
    return mask(fix_surrogates("\n".join(lines)))


def _git_state(folder: Path) -> list[str]:
    checkout = checkout_of(folder)
    if not os.path.exists(checkout / ".git"):
        return ["The workspace is not in a git repository."]
    lines: list[str] = []
    with suppress(ToolError, OSError):
        git = ReadOnlyGit(folder, checkout, _GIT_SECONDS)
        with suppress(ToolError):  # a new repository has no commit
            lines += ["Latest commits:", *map(_short, git.log(entries=_COMMITS).splitlines())]
        branch, *changed = git.status().splitlines() or [""]
        lines += ["git status when this run began:", *map(_short, (branch, *changed[:_CHANGED_FILES]))]
        if not changed:
            lines.append("(clean)")
        elif len(changed) > _CHANGED_FILES:
            lines.append(f"(and {len(changed) - _CHANGED_FILES:,} more)")
    return lines


def _short(line: str) -> str:
    return line if len(line) <= _LINE_WIDTH else line[: _LINE_WIDTH - 1] + "…"

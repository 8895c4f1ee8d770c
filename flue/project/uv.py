"""Installing packages with uv, into folders of flue's cache."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from flue._util.redaction import mask
from flue._util.text import one_line
from flue.errors import FlueError
from flue.project.requirements import FLUE_NAMES

HOW_TO_INSTALL = "Install uv with `pipx install uv`, or as https://docs.astral.sh/uv/ describes"


class UvError(FlueError):
    def __init__(self, message: str) -> None:
        super().__init__("module_load_failed", message)


def find_uv() -> str | None:
    return shutil.which(os.environ.get("UV") or "uv")  # uvx and `uv run` set the variable


def find_python(request: str) -> str:
    """An installed interpreter that meets a request such as `>=3.12`. None is downloaded."""
    return _run("python", "find", "--system", "--no-project", "--", request).strip()


def create_venv(folder: Path, python: str) -> None:
    _run("venv", "--no-project", "--relocatable", "--python", python, folder)


def install(
    *options: str | Path, requirements: Iterable[object], settings: dict[str, Any], constraints: Iterable[str] = ()
) -> None:
    """`settings` is a `[tool.uv]` table. uv obeys its sources and indexes only in a project, so one is made up."""
    project = {"name": "flue-with-the-agent-file", "version": "0", "dependencies": list(map(str, requirements))}
    # An override that never applies removes a package, even from the requirements of other packages.
    overrides = [f"{name}; python_version < '0'" for name in FLUE_NAMES]
    files = {
        "--requirements": ("pyproject.toml", tomli_w.dumps({"project": project, "tool": {"uv": settings}})),
        "--constraints": ("constraints.txt", "\n".join(constraints)),
        "--overrides": ("overrides.txt", "\n".join(overrides)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [*options, "--project", scratch] if settings else [*options]
        for flag, (name, content) in files.items():
            Path(scratch, name).write_text(content, "utf-8")
            arguments += [flag, Path(scratch, name)]
        _run("pip", "install", *arguments)


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Gives an empty folder that becomes `folder` when the block ends, so that no run sees half an installation."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as scratch:
            partial = Path(scratch, folder.name)
            partial.mkdir()
            yield partial
            partial.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # if it is there, another run built it in the meantime
            raise UvError(f"the cache cannot be written ({error}). Set XDG_CACHE_HOME to another folder") from None


def _run(*arguments: str | Path) -> str:
    if not (uv := find_uv()):
        raise UvError(f"uv was not found. {HOW_TO_INSTALL}")
    command = [uv, "--color", "never", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if not line.startswith(("Using ", "warning: Requirements"))]
        raise UvError(f"uv said: {one_line(mask(' '.join(lines)), 1500).rstrip('.')}")
    return done.stdout

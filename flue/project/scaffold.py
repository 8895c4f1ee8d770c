"""Starting a project from the templates."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from flue.errors import FlueError
from flue.project.config import CONFIG_FILE, find_root, read_settings

FILES = ("agent.py", "test_agent.py", CONFIG_FILE, ".env.example", ".gitignore", "README.md")

_RULES_FOR_ENV = {b".env", b"/.env", b".env*", b"*.env", b"**/.env"}


class Step(NamedTuple):
    verb: Literal["created", "replaced", "extended", "kept", "skipped"]
    name: str
    remark: str = ""


def scaffold(folder: Path, *, force: bool) -> Iterator[Step]:
    """Write the templates into `folder`. What is there already stays, unless `force` is set."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        pyproject = _pyproject_in_force(folder)
        for name in FILES:
            if name == CONFIG_FILE and pyproject:
                yield Step("skipped", name, f"it would hide [tool.flue] in {pyproject}")
            elif name == "test_agent.py" and not is_template(folder / "agent.py"):
                yield Step("skipped", name, "it tests the template's agent.py, not yours")
            else:
                yield _place(folder / name, force)
    except OSError as error:
        message = f"cannot write {error.filename or folder}: {error.strerror}. Correct that, or choose another folder"
        raise FlueError("usage_error", message) from None


def is_template(file: Path) -> bool:
    return file.is_file() and file.read_bytes() == _template(file.name)


def _pyproject_in_force(folder: Path) -> Path | None:
    """The pyproject.toml whose [tool.flue] applies in `folder`."""
    root = find_root(folder)
    if (root / CONFIG_FILE).exists():
        return None
    file, table = read_settings(root)
    return file if table else None


def _place(file: Path, force: bool) -> Step:
    exists = os.path.lexists(file)
    if is_template(file):
        return Step("kept", file.name)
    if file.name == ".gitignore" and file.is_file():
        return _keep_ignore_rules(file, force)
    if exists and not force:
        return Step("kept", file.name, "it is yours; --force replaces it")
    file.unlink(missing_ok=True)  # a link is replaced, not written through
    with file.open("xb") as new:
        new.write(_template(file.name))
    return Step("replaced" if exists else "created", file.name)


def _keep_ignore_rules(file: Path, force: bool) -> Step:
    """A .gitignore is never replaced, because losing a rule could put someone's secrets into git."""
    if _RULES_FOR_ENV.intersection(file.read_bytes().split()):
        return Step("kept", file.name)
    if not force:
        return Step("kept", file.name, "it does not list .env; add that before you put a key there")
    with file.open("ab") as rules:
        rules.write(b"\n" + _template(file.name))
    return Step("extended", file.name)


def _template(name: str) -> bytes:
    # Inside the package in a wheel, beside it in a checkout.
    package = Path(__file__).resolve().parents[1]
    folder = package / "templates" if (package / "templates").is_dir() else package.parent / "templates"
    return (folder / name).read_bytes()

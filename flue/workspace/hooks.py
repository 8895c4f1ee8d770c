"""`use_sandbox` and `use_skill`."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from flue.authoring.render import current
from flue.interfaces.sandbox import Sandbox
from flue.interfaces.skill import Skill
from flue.workspace.sandboxes.files import real
from flue.workspace.tools import NAMES


def use_sandbox(sandbox: Sandbox, *, tools: Iterable[str] | None = None, status: bool = False) -> None:
    """Give the agent a workspace, with its tools and its context. It is opened once per run.

    Args:
        tools: The tools to offer, if not read, write, edit, bash, grep and glob. `git` is offered only if named here.
        status: Tell the model the date, the platform and git's state, as they are when the run begins.
    """
    render = current("use_sandbox")
    render.claim("use_sandbox")
    if not isinstance(sandbox, Sandbox):
        raise TypeError(f"use_sandbox() takes local(), isolated() or a Sandbox, not a {type(sandbox).__name__}")
    chosen = None if tools is None else frozenset([tools] if isinstance(tools, str) else tools)
    if chosen and (unknown := chosen - set(NAMES)):
        raise ValueError(f"there is no workspace tool {min(unknown)!r}; they are {', '.join(NAMES)}")
    render.sandbox = sandbox
    render.sandbox_tools = chosen
    render.sandbox_status = status


def use_skill(skill: Skill | str | os.PathLike[str]) -> None:
    """Offer a skill: a `Skill`, or the path of a SKILL.md or of its folder. The model loads it when it needs it."""
    render = current("use_skill")
    if not isinstance(skill, Skill):
        render.skills.append(Path(skill).expanduser().absolute())
    else:
        render.skills.append(replace(skill, folder=real(os.fspath(skill.folder))) if skill.folder else skill)

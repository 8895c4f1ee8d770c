"""Choosing the agent in a file."""

import os
from pathlib import Path
from types import ModuleType

from flue.authoring.agent import Agent
from flue.errors import FlueError, option
from flue.project.loader import add_project_to_path, import_file
from flue.project.trust import require_trust
from flue.project.venv import add_to_path, find_venv


def load_agent(path: Path, name: str | None, root: Path) -> Agent:
    if not os.path.isfile(path):
        raise FlueError("module_not_found", _not_a_file(path))
    require_trust(root, [path])
    module = _import_with_venv(path, root)
    agents = agents_in(module)
    names = ", ".join(agents)
    if not agents:
        raise FlueError("agent_not_found", f"{path} defines no agent{_found_instead(module, name)}")
    if name is None and len(agents) > 1:
        message = f"{path} has several agents; choose one with {option('name')}: {names}"
        raise FlueError("agent_ambiguous", message, {"agents": list(agents)})
    if name is not None and name not in agents:
        message = f"{path} has no agent named {name!r}{_found_instead(module, name)}. Its agents: {names}"
        raise FlueError("agent_not_found", message, {"agents": list(agents)})
    return agents[name] if name else next(iter(agents.values()))


def agents_in(module: ModuleType) -> dict[str, Agent]:
    """The agents that a module defines or lists in `__all__`, by name."""
    exported = getattr(module, "__all__", ())
    agents: dict[str, Agent] = {}
    for attribute, value in vars(module).items():
        own = isinstance(value, Agent) and (value.__module__ == module.__name__ or attribute in exported)
        if own and agents.setdefault(value.name, value) is not value:
            message = f"{module.__file__} has two agents with the duplicate name {value.name!r}; rename one"
            raise FlueError("agent_ambiguous", message)
    return agents


def _import_with_venv(path: Path, root: Path) -> ModuleType:
    if not (venv := find_venv(path, root)):
        return import_file(path, root)
    add_project_to_path(path, root)  # first, so that no package hides one of the project's own modules
    add_to_path(venv)
    try:
        return import_file(path, root)
    except FlueError as error:
        from flue.project.environment import explain_failure

        if advice := explain_failure(error, venv):
            raise FlueError(error.type, f"{error.message}. {advice}", error.details, error.dev) from error.__cause__
        raise


def _not_a_file(path: Path) -> str:
    if os.path.isdir(path):
        return f"{path} is a folder; give the path of an agent file in it"
    for guess in (Path(f"{path}.py"), Path(f"agents/{path}.py")):
        if os.path.isfile(guess):
            return f"no such file: {path}. Did you mean {guess}?"
    return f"no such file: {path}. Give the path of a Python file, from {Path.cwd()}"


def _found_instead(module: ModuleType, name: str | None) -> str:
    def describe(attribute: str, value: object) -> str:
        if not isinstance(value, Agent):
            return f"{attribute} ({type(value).__name__})"
        if value.__module__ == module.__name__:
            return f"{attribute} (an agent named {value.name!r})"
        return f"{attribute} (an imported agent: list it in __all__)"

    def is_candidate(attribute: str, value: object) -> bool:
        if name:
            return attribute == name
        imported = isinstance(value, ModuleType) or (callable(value) and value.__module__ != module.__name__)
        return isinstance(value, Agent) or not (attribute.startswith("_") or attribute == "annotations" or imported)

    found = [describe(*item) for item in vars(module).items() if is_candidate(*item)][:8]
    advice = "" if name else ". Put @agent above the function that returns the instructions"
    return (f"; found {', '.join(found)}" if found else "") + advice

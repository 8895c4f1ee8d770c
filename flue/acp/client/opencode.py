"""Makes opencode ask before it acts, while whatever its own configuration forbids stays forbidden.

Its permissions are ordered rules, of which the last that matches wins, and an agent's come after the general ones.
A rule that only said "ask" would win over the user's "deny" too, so the user's rules are repeated after it.
"""

import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct

from flue._util import processes
from flue._util.text import from_json, to_json
from flue.inputs import parse_json

_ACTING_TOOLS = ("bash", "edit", "webfetch", "websearch")

Rules = dict[str, str | dict[str, str]]


class _Agent(Struct):
    permission: Rules = {}


class _Config(Struct):
    permission: Rules = {}
    agent: dict[str, _Agent] = {}
    mcp: dict[str, Any] = {}


async def asking_variables(
    program: str,
    prefix: str,
    env: Mapping[str, str],
    cwd: Path,
    servers: Iterable[str],
    notify: Callable[[str], object],
) -> dict[str, str]:
    """The variables to add to opencode's environment. `servers` names the MCP servers that it will be given."""
    try:
        config = await _resolved_config(program, env, cwd)
    except ValueError:
        notify("its settings could not be read, so what they deny is asked about instead")
        config = _Config()
    tools = [*_ACTING_TOOLS, *(f"{_as_tool_name(server)}_*" for server in (*config.mcp, *servers))]
    permission = f"{prefix}_PERMISSION"
    content = f"{prefix}_CONFIG_CONTENT"
    variables = {permission: _json_variable(env, permission) | _asking_rules(tools, config.permission)}
    if agents := {name: agent for name, agent in config.agent.items() if agent.permission}:
        variables[content] = inline = _json_variable(env, content)
        for name, agent in agents.items():
            rules = agent.permission | _asking_rules(tools, config.permission, agent.permission)
            inline.setdefault("agent", {}).setdefault(name, {})["permission"] = rules
    return {name: to_json(value).decode() for name, value in variables.items()}


def _asking_rules(tools: Iterable[str], *tables: Rules) -> Rules:
    """Rules that deny where `tables` do, and otherwise ask."""
    rules: Rules = {}
    for tool in tools:
        own = (item for table in tables for item in table.items())
        for pattern, rule in ((tool, "ask"), *own):
            if fnmatchcase(tool, pattern) or fnmatchcase(pattern, tool):
                key = (tool if fnmatchcase(tool, pattern) else pattern) + "*"
                while key in rules or any(key in table for table in tables):
                    key += "*"  # a key that is there already would keep its place in the order
                patterns = rule if isinstance(rule, dict) else {"*": rule}
                rules[key] = {pattern: "deny" if action == "deny" else "ask" for pattern, action in patterns.items()}
    return rules


async def _resolved_config(program: str, env: Mapping[str, str], cwd: Path) -> _Config:
    """All of opencode's layers of configuration, merged."""
    with tempfile.TemporaryFile() as output:  # a pipe could be cut short by its exit, or held open by a plug-in
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.DEVNULL}
        async with processes.child([program, "debug", "config"], env=env, cwd=cwd, **streams) as process:
            await process.wait()
        output.seek(0)
        return from_json(output.read(), _Config)


def _json_variable(env: Mapping[str, str], name: str) -> dict[str, Any]:
    value = parse_json(env.get(name, "").strip() or "{}", name, "harness_unavailable")
    return value if isinstance(value, dict) else {}


def _as_tool_name(server: str) -> str:
    return "".join(char if char.isascii() and (char.isalnum() or char == "-") else "_" for char in server)

"""Skills, commands, subagents and rules that the user chooses for one message."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from flue.authoring.tools import ToolError
from flue.errors import FlueError
from flue.workspace.context.arguments import expand_command
from flue.workspace.context.documents import read_document
from flue.workspace.context.loading import Context, load_context, rule_from
from flue.workspace.context.skills import activated
from flue.workspace.sandboxes.files import real
from flue.workspace.sandboxes.policy import PathPolicy

T = TypeVar("T")


def activate(
    workspace: Path,
    text: str,
    skills: Sequence[str],
    commands: Sequence[str],
    subagents: Sequence[str],
    rules: Sequence[str],
) -> tuple[str, list[str]]:
    """The whole message, and the rules to add to the instructions."""
    policy = PathPolicy(workspace)
    context = load_context(policy)
    return _message(context, text, skills, commands, subagents), _rules(context, policy, rules)


def _message(
    context: Context, text: str, skills: Sequence[str], commands: Sequence[str], subagents: Sequence[str]
) -> str:
    """What the user chose goes into the message, so that it stays in force for the rest of the conversation."""
    parts = [activated(_pick("skill", name, context.skills), text) for name in skills]
    for name in commands:
        command = _pick("command", name.removeprefix("/"), context.commands)
        parts.append(expand_command(command.template, text))
    if not commands:
        parts.append(text if text.strip() else "Follow the instructions above.")
    for name in subagents:
        _pick("subagent", name, context.subagents)
        parts.append(f"Hand this work to the subagent {name!r}, with the tool task.")
    return "\n\n".join(parts)


def _rules(context: Context, policy: PathPolicy, paths: Sequence[str]) -> list[str]:
    """Each is a path in the workspace, or the name of one of its rules. Those already in force are left out."""
    by_name = {Path(rule.path).stem: rule for rule in reversed(context.rules)}  # the nearest wins
    in_force = {real(policy.root / rule.path) for rule in context.rules if rule.always}
    rules = []
    for path in paths:
        try:
            if rule := by_name.get(path):
                rules += [] if rule.always else [rule.as_instruction()]
            elif (place := policy.locate(path)) not in in_force:
                rules.append(rule_from(read_document(place), path).as_instruction())
        except (ToolError, ValueError) as error:
            message = f"--activate-rule {path}: {str(error).rstrip('.')}. `flue inspect` lists the rules"
            raise FlueError("usage_error", message) from None
    return list(dict.fromkeys(rules))


def _pick(kind: str, name: str, found: Mapping[str, T]) -> T:
    if name not in found:
        others = f"It has: {', '.join(found)}" if found else "It has none; `flue inspect` shows what was skipped"
        raise FlueError("usage_error", f"--activate-{kind}: the workspace has no {kind} named {name!r}. {others}")
    return found[name]

"""Finding and reading the context of a workspace."""

import os
import re
from collections.abc import Callable, Container, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flue.authoring.agent import Agent
from flue.authoring.render import Subagent, current
from flue.authoring.tools import ToolError
from flue.workspace.context.frontmatter import Document
from flue.workspace.context.grants import granted_tools
from flue.workspace.context.skills import SKILL_FILE, Skill, read_document, skill_from
from flue.workspace.sandboxes.policy import PathPolicy, real

GUIDE = "AGENTS.md"
_HOMES = (".agents", ".claude")
_DEPTH = 8
_PLACEHOLDER = r"\$ARGUMENTS(?:\[\d+\])?|\$\d+\b(?![.,]\d)"


class Rule(Struct, frozen=True):
    path: str
    text: str
    always: bool = True
    when: str = ""
    """When one that is not always in force applies. If it does not say, it must be activated."""

    def stated(self) -> str:
        return f"# {self.path}\n\n{self.text}"


class Command(Struct, frozen=True):
    description: str
    template: str

    def expand(self, arguments: str) -> str:
        """Words count from 0, as in Claude Code. If one has no place, all the arguments follow the text."""
        words = ["".join(parts) for parts in re.findall(r""""([^"]*)"|'([^']*)'|(\S+)""", arguments)]
        places = [(f"${index}", f"$ARGUMENTS[{index}]") for index in range(len(words))]
        values = {name: word for names, word in zip(places, words, strict=True) for name in names}
        used = set(re.findall(_PLACEHOLDER, self.template))
        if "$ARGUMENTS" in used:  # then a $1 is more likely awk's, or a price
            values = {name: word for name, word in values.items() if "[" in name} | {"$ARGUMENTS": arguments}
        text = re.sub(_PLACEHOLDER, lambda found: values.get(found[0], found[0]), self.template)
        complete = "$ARGUMENTS" in used or not any(map(used.isdisjoint, places))
        return text if complete else f"{text}\n\n{arguments}".strip()


class Context(Struct):
    guide: Rule | None = None
    rules: list[Rule] = []
    skills: dict[str, Skill] = {}
    commands: dict[str, Command] = {}
    subagents: dict[str, Subagent] = {}
    warnings: list[str] = []

    def instructions(self) -> list[str]:
        parts = [rule.stated() for rule in (self.guide, *self.rules) if rule and rule.always and rule.text]
        if others := [f"- {rule.path}: {rule.when}" for rule in self.rules if not rule.always and rule.when]:
            parts.append("# Rules for some tasks\n\nRead each of these when it applies.\n\n" + "\n".join(others))
        return parts


def load_context(policy: PathPolicy) -> Context:
    return _Loader(policy).load()


def rule_from(document: Document, path: str) -> Rule:
    globs, flag = document.items("paths") or document.items("globs"), document.word("alwaysapply").lower()
    when = f"for files that match {', '.join(globs)}" if globs else document.text("description")
    return Rule(path, document.body, flag == "true" or not (globs or flag == "false"), when)


class _Loader:
    def __init__(self, policy: PathPolicy) -> None:
        self._policy, self._context = policy, Context()
        self._seen: set[tuple[str, Path]] = set()

    def load(self) -> Context:
        if os.path.lexists(guide := self._policy.root / GUIDE):
            self._take(guide, GUIDE, self._guide)
        kinds = {"skills": self._skill, "commands": self._command, "rules": self._rule, "agents": self._subagent}
        for kind, add in kinds.items():
            for folder in (self._policy.root / home / kind for home in _HOMES):
                for file in self._files(folder, kind, 0) if os.path.lexists(folder) else ():
                    self._take(file, ":".join(file.relative_to(folder).with_suffix("").parts), add)
        return self._context

    def _files(self, path: Path, kind: str, depth: int) -> Iterator[Path]:
        """Links are followed while they stay inside, and nothing is visited twice."""
        if (kind, real(path)) in self._seen:
            return
        self._seen.add((kind, real(path)))
        try:
            if not self._policy.locate(str(path)).is_dir():
                if not path.exists():
                    raise ValueError("it is a broken link")
                if depth and kind != "skills" and path.suffix.lower() in (".md", ".mdc"):
                    yield path
                return
            names = sorted(name for name in os.listdir(path) if name[0] != "." and name != "node_modules")
            if kind == "skills" and (own := [name for name in names if name.lower() == SKILL_FILE.lower()]):
                yield path / own[0]  # all else in the folder is its resources
                return
            if depth == _DEPTH:
                raise ValueError(f"it is more than {_DEPTH} folders deep")
        except (ToolError, OSError, ValueError) as error:
            self._warn(path, error)
            return
        for name in names:
            yield from self._files(path / name, kind, depth + 1)

    def _take(self, file: Path, name: str, add: Callable[[Document, Path, str], None]) -> None:
        try:
            add(read_document(self._policy.locate(str(file))), file, name)
        except (ToolError, OSError, ValueError) as error:
            self._warn(file, error)

    def _warn(self, path: Path, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or str(error)
        if isinstance(error, ToolError):
            reason = "it leads outside the workspace, or to a file that is off limits"
        self._context.warnings.append(f"skipped {path.relative_to(self._policy.root)}: {reason}")

    def _guide(self, document: Document, file: Path, name: str) -> None:
        self._context.guide = Rule(name, document.body)

    def _rule(self, document: Document, file: Path, name: str) -> None:
        self._context.rules.append(rule_from(document, str(file.relative_to(self._policy.root))))

    def _skill(self, document: Document, file: Path, name: str) -> None:
        user_only = document.word("disable-model-invocation").lower() == "true"
        skill = replace(skill_from(document, file.parent), user_only=user_only)
        self._context.skills[_free(skill.name, self._context.skills)] = skill

    def _command(self, document: Document, file: Path, name: str) -> None:
        description = document.text("description") or document.body.partition("\n")[0].lstrip("# ")
        self._context.commands[_free(name, self._context.commands)] = Command(description, document.body)

    def _subagent(self, document: Document, file: Path, name: str) -> None:
        if not (description := document.text("description")):
            raise ValueError("it has no description, so the model could not know when to use it")
        tools = granted_tools(document)

        def delegate() -> str:
            current("subagent").sandbox_tools = tools
            return document.body

        agent, model = Agent(delegate, document.word("name") or name), document.word("model")
        subagent = Subagent(agent, description, model if "/" in model else None)
        self._context.subagents[_free(agent.name, self._context.subagents)] = subagent


def _free(name: str, taken: Container[str]) -> str:
    if name in taken:
        raise ValueError(f"an earlier file has the name {name!r}")
    return name

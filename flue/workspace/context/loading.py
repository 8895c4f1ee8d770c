"""Finding and reading the context of a workspace."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from flue.authoring.agent import Agent
from flue.authoring.render import Subagent, current
from flue.interfaces.skill import Skill
from flue.workspace.context.deny_rules import SETTINGS_NAMES, DenyRules
from flue.workspace.context.documents import READ_ERRORS, decode_file_text, read_document, skip_warning
from flue.workspace.context.frontmatter import Document, parse
from flue.workspace.context.grants import granted_tools
from flue.workspace.context.guides import GUIDE_NAMES, Guide, GuideReader, display_path
from flue.workspace.context.skills import SKILL_FILE, skill_from
from flue.workspace.sandboxes.files import inside, real
from flue.workspace.sandboxes.git import checkout_of
from flue.workspace.sandboxes.policy import PathPolicy

_CONFIG_FOLDERS = (".agents", ".claude")
_USER_GUIDES = (".agents/AGENTS.md", ".claude/CLAUDE.md")
_MAX_DEPTH = 8


class Rule(Guide, frozen=True):
    always: bool = True
    when: str = ""
    """When the rule applies, if not always. A rule that does not say must be activated by the user."""


class Command(Struct, frozen=True):
    description: str
    template: str


class Context(Struct, kw_only=True):
    guides: list[Guide] = []
    """The most general comes first."""
    rules: list[Rule] = []
    skills: dict[str, Skill] = {}
    commands: dict[str, Command] = {}
    subagents: dict[str, Subagent] = {}
    deny_rules: DenyRules = field(default_factory=DenyRules)
    outside: list[Path] = []
    """Skill folders and rule files outside the workspace, which the model must be able to read."""
    warnings: list[str] = []
    policy: PathPolicy | None = None
    """That of the workspace, if the workspace is on this machine."""

    def instructions(self) -> list[str]:
        in_force = [*self.guides, *(rule for rule in self.rules if rule.always)]
        parts = [guide.as_instruction() for guide in in_force if guide.text]
        if others := [f"- {rule.path}: {rule.when}" for rule in self.rules if not rule.always and rule.when]:
            parts.append("# Rules for some tasks\n\nRead each of these when it applies.\n\n" + "\n".join(others))
        return parts


def load_context(policy: PathPolicy, *, user: bool = False) -> Context:
    """Read what the workspace, and the guides above it in its repository, say to agents.

    With `user`, add the user's own context from the home folder, and the skills, commands, rules and subagents of
    the folders above. An agent file goes without these, so that it behaves the same wherever it runs.
    """
    return _Loader(policy, user).load()


def context_from_guide(name: str, data: bytes) -> Context:
    """The context of a workspace on another machine, of which only one guide is read."""
    try:
        return Context(guides=[Guide(name, parse(decode_file_text(data)).body)])
    except ValueError as error:
        return Context(warnings=[skip_warning(name, error)])


def rule_from(document: Document, path: str) -> Rule:
    globs = document.items("paths") or document.items("globs")
    # Cursor applies a rule with front matter only on request, unless the rule says otherwise.
    applies_by_default = not globs and not (path.endswith(".mdc") and document.fields)
    always = {"true": True, "false": False}.get(document.word("alwaysapply").lower(), applies_by_default)
    when = f"for files that match {', '.join(globs)}" if globs else document.text("description")
    return Rule(path, document.body, always, when)


class _Source(Struct, frozen=True):
    """A folder that may hold context."""

    folder: Path
    locate: Callable[[str], Path]
    """Follows links, and raises ToolError for a file that this source must not lead to."""


class _Loader:
    def __init__(self, policy: PathPolicy, user: bool) -> None:
        self._root = policy.root
        self._context = Context(policy=policy)
        self._visited: set[tuple[str, Path]] = set()
        self._names: dict[tuple[str, str], _Source] = {}
        self._user = user
        self._home = _Source(Path.home(), real)  # the user's own links may lead anywhere

        checkout = checkout_of(self._root)
        repository = policy if checkout == self._root else PathPolicy(checkout, hidden=policy.hidden)
        folders = [folder for folder in (self._root, *self._root.parents) if inside(folder, checkout)]
        self._sources = [_Source(folder, repository.locate) for folder in folders]
        """The workspace, and then each folder above it in the repository."""

    def load(self) -> Context:
        self._load_guides()
        everywhere = [*self._sources, self._home] if self._user else self._sources
        for source in everywhere:
            self._load_settings(source)
        for source in everywhere if self._user else self._sources[:1]:
            self._load_folders(source)
        return self._context

    def _load_guides(self) -> None:
        reader = GuideReader(self._root)
        if self._user:
            self._context.guides += reader.read((self._home.folder / name for name in _USER_GUIDES), real)
        for source in reversed(self._sources):
            self._context.guides += reader.read((source.folder / name for name in GUIDE_NAMES), source.locate)
        self._context.warnings += reader.warnings

    def _load_settings(self, source: _Source) -> None:
        project = self._root if source is self._home else source.folder
        for file in filter(os.path.lexists, (source.folder / ".claude" / name for name in SETTINGS_NAMES)):
            try:
                place = source.locate(str(file))
                self._context.warnings += self._context.deny_rules.load(place, self._name_of(file), project)
            except READ_ERRORS as error:
                self._skip(file, error)

    def _load_folders(self, source: _Source) -> None:
        adders = {"skills": self._skill, "commands": self._command, "rules": self._rule, "agents": self._subagent}
        folders = [source.folder / config / kind for kind in adders for config in _CONFIG_FOLDERS]
        if source is not self._home:
            folders.append(source.folder / ".cursor" / "rules")
        for folder in filter(os.path.lexists, folders):
            for file in self._files(source, folder, folder.name):
                name = ":".join(file.relative_to(folder).with_suffix("").parts)
                try:
                    adders[folder.name](source, read_document(source.locate(str(file))), file, name)
                except READ_ERRORS as error:
                    self._skip(file, error)

    def _files(self, source: _Source, path: Path, kind: str, depth: int = 0) -> Iterator[Path]:
        """The context files under `path`. Links are followed where the source allows, and nothing is visited twice."""
        if (kind, real(path)) in self._visited:
            return
        self._visited.add((kind, real(path)))
        try:
            if not source.locate(str(path)).is_dir():
                if not path.exists():
                    raise ValueError("it is a broken link")
                if depth and kind != "skills" and path.suffix.lower() in (".md", ".mdc"):
                    yield path
                return
            names = sorted(name for name in os.listdir(path) if name[0] != "." and name != "node_modules")
            if kind == "skills" and (own := [name for name in names if name.lower() == SKILL_FILE.lower()]):
                yield path / own[0]  # all else in the folder is the skill's resources
                return
            if depth == _MAX_DEPTH:
                raise ValueError(f"it is more than {_MAX_DEPTH} folders deep")
        except READ_ERRORS as error:
            self._skip(path, error)
            return
        for name in names:
            yield from self._files(source, path / name, kind, depth + 1)

    def _rule(self, source: _Source, document: Document, file: Path, name: str) -> None:
        rule = rule_from(document, self._name_of(file))
        if not rule.always and not inside(real(file), self._root):
            rule = replace(rule, path=str(real(file)))
            self._context.outside.append(real(file))
        self._context.rules.append(rule)

    def _skill(self, source: _Source, document: Document, file: Path, name: str) -> None:
        user_only = document.word("disable-model-invocation").lower() == "true"
        skill = replace(skill_from(document, file.parent), user_only=user_only)
        folder = real(file.parent)
        if self._claim(source, "skill", skill.name):
            self._context.skills[skill.name] = skill
            if not inside(folder, self._root) and not inside(self._root, folder):
                self._context.outside.append(folder)

    def _command(self, source: _Source, document: Document, file: Path, name: str) -> None:
        description = document.text("description") or document.body.partition("\n")[0].lstrip("# ")
        if self._claim(source, "command", name):
            self._context.commands[name] = Command(description, document.body)

    def _subagent(self, source: _Source, document: Document, file: Path, name: str) -> None:
        description = document.text("description")
        if not description:
            raise ValueError("it has no description, so the model could not know when to use it")
        tools = granted_tools(document)

        def delegate() -> str:
            current("subagent").sandbox_tools = tools
            return document.body

        agent = Agent(delegate, document.word("name") or name)
        model = document.word("model")
        if self._claim(source, "subagent", agent.name):
            self._context.subagents[agent.name] = Subagent(agent, description, model if "/" in model else None)

    def _claim(self, source: _Source, kind: str, name: str) -> bool:
        """Whether `name` is free. A nearer source may override a name, but one source must not use it twice."""
        owner = self._names.get((kind, name))
        if owner is source:
            raise ValueError(f"an earlier file has the name {name!r}")
        self._names.setdefault((kind, name), source)
        return owner is None

    def _skip(self, path: Path, error: Exception) -> None:
        self._context.warnings.append(skip_warning(self._name_of(path), error))

    def _name_of(self, path: Path) -> str:
        return display_path(path, self._root)

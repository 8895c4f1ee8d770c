"""Skills in the Agent Skills format: a line in a catalog, and the rest on request."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from flue._util.text import one_line
from flue.authoring.tools import Tool, ToolError, tool, tool_from
from flue.errors import FlueError
from flue.interfaces.skill import Skill
from flue.messages import Image
from flue.workspace.context.arguments import expand_skill
from flue.workspace.context.documents import read_document
from flue.workspace.context.frontmatter import Document
from flue.workspace.sandboxes.files import open_regular, real
from flue.workspace.sandboxes.policy import PathPolicy
from flue.workspace.tools import LineNumber, os_errors_as_results
from flue.workspace.tools.reading import PAGE_LINES, read_page

SKILL_FILE = "SKILL.md"
_LISTED_RESOURCES = 100


def skill_from(document: Document, folder: Path) -> Skill:
    return Skill(document.word("name") or folder.name, document.text("description"), document.body, real(folder))


def load_skill(path: Path) -> Skill:
    file = path / SKILL_FILE if path.is_dir() else path
    try:
        return skill_from(read_document(real(file)), file.parent)
    except ValueError as error:
        advice = f"Give a folder with a {SKILL_FILE} whose front matter has a name and a description"
        raise FlueError("agent_error", f"the skill {file} cannot be used: {error}. {advice}") from None


def catalog(skills: Mapping[str, Skill]) -> str:
    lines = "\n".join(f"- {name}: {one_line(skills[name].description, 1024)}" for name in _listed(skills))
    return f"# Skills\n\nWhen a task fits one of these skills, call activate_skill first and follow it.\n\n{lines}"


def activated(skill: Skill, arguments: str, hidden: Sequence[Path] = ()) -> str:
    """All that the model is told of a skill that it is to follow."""
    instructions = skill.instructions
    if skill.folder:
        for placeholder in ("${CLAUDE_SKILL_DIR}", "$CLAUDE_SKILL_DIR"):
            instructions = instructions.replace(placeholder, str(skill.folder))
    text = f"<skill name={skill.name!r}>\n{expand_skill(instructions, arguments)}\n</skill>"
    if skill.folder and (files := [*itertools.islice(_resources(_policy(skill, hidden)), _LISTED_RESOURCES)]):
        text += f"\nIts files are in {skill.folder}. Read one with activate_skill and `resource`:\n" + "\n".join(files)
    return text


def skill_tool(skills: Mapping[str, Skill], hidden: Sequence[Path]) -> Tool:
    @tool(read_only=True)
    def activate_skill(
        name: str,
        arguments: Annotated[str, "What to apply the skill to."] = "",
        resource: Annotated[str, "One of the skill's files, to read it."] = "",
        offset: LineNumber = 1,
    ) -> str | Image:
        """Load a skill's instructions, or read one of its resource files from line `offset` on."""
        if not (skill := skills.get(name)):
            raise ToolError(f"There is no skill {name!r}. The skills are: {', '.join(_listed(skills)) or 'none'}.")
        if not resource:
            if skill.user_only:
                raise ToolError(f"Only the user can activate the skill {name!r}. Go on without it, or ask them to.")
            return activated(skill, arguments, hidden)
        if not skill.folder:
            raise ToolError(f"The skill {name!r} has no files.")
        with os_errors_as_results(resource), open_regular(_policy(skill, hidden).locate(resource)) as file:
            return read_page(file, resource, offset, PAGE_LINES, numbered=False)

    return tool_from(activate_skill)


def _listed(skills: Mapping[str, Skill]) -> list[str]:
    return [name for name, skill in skills.items() if not skill.user_only]


def _policy(skill: Skill, hidden: Sequence[Path]) -> PathPolicy:
    assert skill.folder
    policy = PathPolicy(Path(skill.folder), hidden=hidden)
    if policy.root != Path(skill.folder):
        raise ToolError(f"The folder of the skill {skill.name!r} has been replaced by a link.")
    return policy


def _resources(policy: PathPolicy) -> Iterator[str]:
    for folder, folders, names in os.walk(policy.root):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in ("__pycache__", "node_modules"))
        paths = (os.path.relpath(os.path.join(folder, name), policy.root) for name in sorted(names))
        yield from (path for path in paths if path != SKILL_FILE and not policy.hides(path))

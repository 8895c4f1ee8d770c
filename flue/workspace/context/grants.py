"""The workspace tools that a subagent's front matter leaves it, in the notations of Claude Code and opencode."""

import re
from itertools import accumulate

from flue.workspace.context.frontmatter import Document
from flue.workspace.tools import NAMES


def granted_tools(document: Document) -> frozenset[str]:
    """A tool that is granted in part is not granted, and one that is barred in part is barred."""
    listed = _outline(document, "tools") if document.word("tools") else "*"
    barred = re.findall(r"[\w*-]+", _outline(document, "disallowedtools"))
    switches = dict(re.findall(r"""([\w*-]+)["']?\s*:\s*["']?(\w+)""", listed))
    if {"true", "false"}.isdisjoint(switches.values()):
        switches = {"*": "false"} | dict.fromkeys(listed.split(), "true")
    allowed = (name for name in NAMES if switches.get(name, switches.get("*", "true")) == "true")
    return frozenset(name for name in allowed if name not in barred and "*" not in barred)


def _outline(document: Document, key: str) -> str:
    """The list under `key` in lower case, with the patterns cut out: `Bash(git diff:*)` becomes `bash(`."""
    text = " ".join(document.items(key)).lower().replace(" (", "(")
    depths = accumulate(((character == "(") - (character == ")") for character in text), initial=0)
    return "".join(character for character, depth in zip(text, depths, strict=False) if not depth)

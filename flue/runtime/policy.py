"""The user's rules on which tool calls may run."""

import re
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from typing import Literal, get_args

from msgspec import Struct

from flue.errors import FlueError, option
from flue.messages import ToolCall

Mode = Literal["allow", "ask", "deny"]
Answer = Literal["once", "always", "no"]
Asker = Callable[[ToolCall], Awaitable[Answer | None]]
"""Puts a call to the user. None means that nobody answered."""

_NEVER_IN_A_NAME = re.compile(r"[(),\s]|^$")


class Policy(Struct, frozen=True):
    """`deny` wins over everything, then `allow`. `mode` covers the other tools that are not read-only."""

    mode: Mode | None = None
    """None allows every call, except those that need approval by default."""
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    confirm: tuple[str, ...] = ()
    """Tools that need approval by default, besides those with `@tool(approval=...)`."""
    ask: Asker | None = None

    def __post_init__(self) -> None:
        if self.mode not in (None, *get_args(Mode)):
            raise FlueError("usage_error", f"approval must be allow, ask or deny, not {self.mode!r}")

    def check_patterns(self) -> None:
        """Refuse a pattern that cannot match any tool of a model. A harness names its tools freely."""
        for keyword, patterns in (("deny_tools", self.deny), ("allow_tools", self.allow)):
            for pattern in filter(_NEVER_IN_A_NAME.search, patterns):
                message = (
                    f"{option(keyword)} {pattern!r} can match no tool: a pattern is one tool's name, with * and ? as"
                    " wildcards. Give each tool separately; to check a call's arguments, use use_tool_call()"
                )
                raise FlueError("usage_error", message)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)

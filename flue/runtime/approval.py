"""Whether a tool call may run."""

import asyncio
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from flue.errors import FlueError
from flue.messages import ToolCall

Mode = Literal["allow", "ask", "deny"]
Answer = Literal["once", "always", "no"]
Asker = Callable[[ToolCall], Awaitable[Answer | None]]
"""Puts a call to the user. None means that nobody answered."""


class Policy(Struct, frozen=True):
    """`deny` wins over everything, then `allow`. `mode` covers the other tools that are not read-only."""

    mode: Mode = "allow"
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    confirm: tuple[str, ...] = ()
    """Tools that need approval even when the mode is `allow`."""
    ask: Asker | None = None


class Approval:
    """One run's use of a policy, shared with its subagents."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.failure: FlueError | None = None
        """Set once a call needed approval and nobody could be asked; the run must then fail."""
        self._always: set[str] = set()
        self._one_question = asyncio.Lock()

    async def refusal(self, call: ToolCall, *, read_only: bool) -> str | None:
        """Why the call is refused, or None if it may run."""
        policy = self.policy
        if _matches(call.name, policy.deny):
            return "--deny-tool forbids it"
        if read_only or _matches(call.name, policy.allow):
            return None
        if policy.mode == "deny":
            return "approval is set to deny"
        if policy.mode == "allow" and not _matches(call.name, policy.confirm):
            return None
        async with self._one_question:
            try:
                answer = "always" if call.name in self._always else await policy.ask(call) if policy.ask else None
            except FlueError as error:
                self.failure = error
                return "asking for approval failed"
            if answer == "always":
                self._always.add(call.name)
        if answer is None:
            self.failure = FlueError(
                "approval_unavailable",
                f"{call.name} needs approval and there is no terminal to ask."
                f" Pass --allow-tool {call.name}, or --approval allow or deny",
            )
            return "nobody could be asked for approval"
        return None if answer in ("once", "always") else "the user said no"


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)

"""A model that gives the replies that a test has written for it."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from flue._util.text import one_line, to_json
from flue.errors import FlueError, user_code_error
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.interfaces.stand_in import StandIn
from flue.messages import Tokens, ToolCall, UserMessage
from flue.models.failures import ProviderError

Turn = str | ToolCall | Sequence[str | ToolCall]
Reply = Turn | Callable[[Request], Turn]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A tool call, for a script."""
    if not isinstance(tool, str):
        raise TypeError(f"call() takes the name of a tool, not {tool!r}")
    return ToolCall("", tool, to_json(arguments).decode())


class ScriptedModel(StandIn):
    """Gives its replies in order, and fails the run if it is asked for one more.

    A reply is text, a `call(...)`, a list of those for one turn, or a function from the request to any of these.
    """

    name = "flue/scripted"
    priced = True

    def __init__(self, *replies: Reply) -> None:
        self.requests: list[Request] = []
        self.remaining: deque[Reply] = deque()
        self.add(*replies)

    def add(self, *replies: Reply) -> None:
        for reply in replies:
            if not callable(reply):
                _parts(reply)
        self.remaining += replies

    async def answer(self, request: Request, draft: Draft) -> None:
        # `request.status` has the text of use_status, so that messages[-1] is what the model is to answer.
        messages = [
            message for message in request.messages if not (isinstance(message, UserMessage) and message.status)
        ]
        request = request.replace(messages=tuple(messages))
        self.requests.append(request)
        if not self.remaining:
            raise FlueError(
                "replay_mismatch",
                f"the script has run out: it has no reply to request {len(self.requests)}, which ends in"
                f" {one_line(request.messages[-1].text, 200)!r}. Add one to the ScriptedModel",
            )
        reply = self.remaining.popleft()
        try:
            parts = _parts(reply(request) if callable(reply) else reply)
        except (ProviderError, KeyboardInterrupt, asyncio.CancelledError):
            raise
        except BaseException as error:  # pytest.fail() raises no Exception, and a subagent's would be lost
            raise user_code_error("agent_error", f"reply {len(self.requests)} of the script failed", error) from error
        for slot, part in enumerate(parts):
            if isinstance(part, str):
                draft.text(part)
            else:
                draft.call(slot, part.id, part.name, part.arguments)
        draft.tokens = Tokens(cost=0.0)


def _parts(turn: Turn) -> list[str | ToolCall]:
    parts: list[Any] = list(turn) if isinstance(turn, list | tuple) else [turn]
    if not all(isinstance(part, str | ToolCall) for part in parts):
        raise TypeError(f"a reply is text, a call(...) or a list of those, not {turn!r}")
    return parts

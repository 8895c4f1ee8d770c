"""`flue/echo`: the offline dry run."""

from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request
from flue.messages import Message, Tokens, UserMessage


class Echo(Model):
    """Repeats the message. On `/TOOL {json}` it calls that tool, and then repeats the result."""

    name = "flue/echo"
    priced = True

    async def answer(self, request: Request, draft: Draft) -> None:
        last = next(message for message in reversed(request.messages) if not _is_status(message))
        name, *rest = last.text[1:].split(maxsplit=1) or [""]
        arguments = "".join(rest)
        is_command = isinstance(last, UserMessage) and last.text.startswith("/")
        if is_command and (any(tool.name == name for tool in request.tools) or arguments.startswith("{")):
            draft.call(0, "echo", name, arguments)
        else:
            draft.text(last.text)
        draft.tokens = Tokens(cost=0.0)


def _is_status(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.status is not None

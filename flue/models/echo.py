"""`flue/echo`: the offline dry run."""

from flue.messages import Tokens
from flue.models.draft import Draft
from flue.models.model import Model, Request


class Echo(Model):
    """Repeats the message. On `/TOOL {json}` it calls that tool, and then repeats the result."""

    name = "flue/echo"
    priced = True

    async def answer(self, request: Request, draft: Draft) -> None:
        last = request.messages[-1]
        name, *arguments = last.text[1:].split(maxsplit=1) or [""]
        is_call = last.text.startswith("/") and last.__struct_config__.tag == "user"
        if is_call and (any(tool.name == name for tool in request.tools) or "".join(arguments).startswith("{")):
            draft.call(0, "echo", name, "".join(arguments))
        else:
            draft.text(last.text)
        draft.tokens = Tokens(cost=0.0)

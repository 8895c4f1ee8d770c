"""The provider `shout`, whose models repeat the message in capitals: `flue run agent.py --model shout/loud -m hi`."""

from flue import Draft, FlueError, Model, Request, Tokens

ENDINGS = {"plain": "", "loud": "!!!"}


class Shout(Model):
    """flue calls the entry point with the model's id: all that follows `shout/`."""

    context_window = 8192

    def __init__(self, id: str) -> None:
        if id not in ENDINGS:
            raise FlueError("model_not_found", f"shout has no model {id!r}; use one of {', '.join(ENDINGS)}")
        self.ending = ENDINGS[id]

    async def answer(self, request: Request, draft: Draft) -> None:
        message = request.messages[-1].text
        draft.text(message.upper())
        draft.text(self.ending)
        words = len(message.split())
        draft.tokens = Tokens(input=words, output=words)

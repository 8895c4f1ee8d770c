"""Tries a real model on what agents need: a tool call, reasoning, an image, a typed result and a cache hit."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from flue._util.redaction import mask
from flue._util.text import fix_surrogates, one_line
from flue.errors import FlueError, user_code_error
from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request
from flue.messages import AssistantMessage, Image, Reasoning, Text, ToolResult, ToolSpec, UserMessage
from flue.models import catalog
from flue.models.failures import ProviderError

_ANSWER_SECONDS = 120
_MAX_TOKENS = 4096
_CACHE_ATTEMPTS = 3
_GREEN_SQUARE = Image(
    "image/png",
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAATElEQVR42u3PQQkAAAgAseufwqhG8C0MVmA1/SYgICAgICAgICAgICAgICAg"
    "ICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgcFlT0gCXrcLQywAAAABJRU5ErkJggg==",
)


class Outcome(Struct, frozen=True, omit_defaults=True):
    status: Literal["ok", "no", "failed", "skipped"]
    """`no` means that the model lacks the feature, or did not show it. Agents that do not need it still work."""
    detail: str | None = None


class Report(Struct, frozen=True):
    provider: str
    model: str | None
    ok: bool
    seconds: float
    cost: float | None
    checks: dict[str, Outcome]


class _Total(Struct):
    numbers: list[int]
    sum: int


async def ask(model: Model, request: Request, seconds: int = _ANSWER_SECONDS) -> Draft:
    """One model call without a run around it, so without retries. Every failure is a `FlueError`."""
    draft = Draft()
    try:
        async with asyncio.timeout(seconds):
            await model.prepare()
            await model.answer(request, draft)
    except TimeoutError:
        raise too_slow(seconds) from None
    except FlueError:
        raise
    except Exception as error:  # from a plug-in
        raise user_code_error("provider_error", f"the model {model.name} failed", error) from error
    return draft


def too_slow(seconds: int) -> ProviderError:
    return ProviderError(f"no answer came within {seconds} s; check the server and its base URL")


def failed_report(provider: str, model: str | None, error: FlueError) -> Report:
    """For a model that could not be asked at all."""
    first, *rest = CHECKS
    checks = {first: _failure(error)} | dict.fromkeys(rest, Outcome("skipped"))
    return Report(provider, model, False, 0.0, None, checks)


class ModelCheck:
    """The checks of one model. `known` is what the catalog says that it can do."""

    def __init__(self, model: Model, known: catalog.Entry | None) -> None:
        self._model = model
        self._known = known
        self._costs: list[float | None] = []

    async def run(self) -> Report:
        started = time.monotonic()
        outcomes = dict.fromkeys(CHECKS, Outcome("skipped"))
        for name, check in CHECKS.items():
            try:
                outcomes[name] = await check(self)
            except FlueError as error:
                outcomes[name] = _failure(error)
                is_bad_request = isinstance(error, ProviderError) and error.status in (400, 422)
                if not self._costs and not is_bad_request:  # a bad key or URL would fail the others in the same way
                    break
        ok = all(outcome.status != "failed" for outcome in outcomes.values())
        cost = sum(filter(None, self._costs), 0.0) if self._costs and None not in self._costs else None
        seconds = round(time.monotonic() - started, 3)
        return Report(self._model.name.partition("/")[0], self._model.name, ok, seconds, cost, outcomes)

    async def tool_call(self) -> Outcome:
        tool = ToolSpec("look_up_word", "Give the word of the day.", {"type": "object", "properties": {}})
        request = replace(_question("Call look_up_word, then tell me the word."), tools=(tool,))
        turn = await self._turn(request)
        if not turn.calls:
            return Outcome("failed", f"the model called no tool, and said {_quoted(turn)}")
        word = secrets.token_hex(4)
        results = [ToolResult(call.id, call.name, f"The word is {word}.") for call in turn.calls]
        turn = await self._turn(replace(request, messages=(*request.messages, turn, *results)))
        if word not in turn.text.lower():
            return Outcome("failed", f"the model did not use the tool's result, and said {_quoted(turn)}")
        return Outcome("ok")

    async def reasoning(self) -> Outcome:
        request = replace(_question("How many primes lie between 100 and 140? Think it through."), thinking="medium")
        try:
            turn = await self._turn(request)
        except ProviderError as error:
            return _refusal(error, expected=bool(self._known and self._known.thinking))
        if any(isinstance(part, Reasoning) for part in turn.parts):
            return Outcome("ok")
        return Outcome("no", "the reply held no reasoning")

    async def image(self) -> Outcome:
        should_see = bool(self._known and self._known.image)
        try:
            turn = await self._turn(_question("Name the colour of this image in one English word.", _GREEN_SQUARE))
        except ProviderError as error:
            return _refusal(error, expected=should_see)
        if "green" in turn.text.lower():
            return Outcome("ok")
        return Outcome("failed" if should_see else "no", f"the image is green, and the model said {_quoted(turn)}")

    async def typed_result(self) -> Outcome:
        """As in a run, the result is the arguments of a tool."""
        properties = {"numbers": {"type": "array", "items": {"type": "integer"}}, "sum": {"type": "integer"}}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        tool = ToolSpec("finish", "Hand in the result.", schema)
        turn = await self._turn(
            replace(_question("Call finish with the numbers 2 and 3, and their sum."), tools=(tool,))
        )
        if not turn.calls:
            return Outcome("failed", f"the model gave no result, and said {_quoted(turn)}")
        try:
            msgspec.json.decode(turn.calls[0].arguments, type=_Total, strict=False)
        except msgspec.DecodeError as error:
            return Outcome("failed", f"the result does not fit its schema: {error}")
        return Outcome("ok")

    async def cache_hit(self) -> Outcome:
        # Some models cache nothing under 4,096 tokens.
        rules = "".join(f"Rule {number}: keep every answer short and plain.\n" for number in range(550))
        request = replace(_question("Reply with OK."), instructions=rules, cache_key="flue-models-check")
        for _ in range(_CACHE_ATTEMPTS):
            try:
                draft = await self._ask(request)
            except ProviderError as error:
                return _refusal(error, expected=error.kind != "overflow")
            if draft.tokens.cached:
                return Outcome("ok")
        return Outcome("no", f"the same request, sent {_CACHE_ATTEMPTS} times, reported no cached tokens")

    async def _ask(self, request: Request) -> Draft:
        draft = await ask(self._model, request)
        self._costs.append(draft.tokens.cost)
        return draft

    async def _turn(self, request: Request) -> AssistantMessage:
        draft = await self._ask(request)
        return AssistantMessage(draft.parts(), self._model.name, request.binding)


CHECKS: dict[str, Callable[[ModelCheck], Awaitable[Outcome]]] = {
    "tool": ModelCheck.tool_call,
    "reasoning": ModelCheck.reasoning,
    "image": ModelCheck.image,
    "result": ModelCheck.typed_result,
    "cache": ModelCheck.cache_hit,
}


def _question(text: str, *images: Image) -> Request:
    return Request("", (), (UserMessage((Text(text), *images)),), max_tokens=_MAX_TOKENS, binding="check")


def _refusal(error: ProviderError, *, expected: bool) -> Outcome:
    """Refusing a feature is a failure only in a model that is expected to have the feature."""
    is_refusal = error.kind in ("images", "overflow") or error.status in (400, 422)
    return replace(_failure(error), status="no") if is_refusal and not expected else _failure(error)


def _failure(error: FlueError) -> Outcome:
    return Outcome("failed", mask(fix_surrogates(error.message)))


def _quoted(turn: AssistantMessage) -> str:
    return repr(one_line(mask(turn.text), 80))

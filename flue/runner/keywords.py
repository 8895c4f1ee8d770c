"""The keywords of `flue.run` and `Runner`, checked and turned into a run's input and options."""

import contextvars
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, get_args

from msgspec import UNSET

from flue._util.concurrency import invoke
from flue.authoring.model_choice import ModelChoice
from flue.authoring.render import Limits
from flue.errors import FlueError, spelling_flags, user_code_error
from flue.events import Event, Listener
from flue.inputs import attach_file
from flue.interfaces.model import Model, Thinking
from flue.interfaces.stand_in import stand_in_for
from flue.messages import Attachment, ToolCall
from flue.runtime.options import RunInput, RunOptions, db_entry
from flue.runtime.policy import Answer, Asker, Mode, Policy
from flue.schemas.schema import checked_schema

if TYPE_CHECKING:
    from sqlalchemy import Engine


class Settings(TypedDict, total=False):
    """What a `Runner` takes as defaults, and each run may override. Most are the command's flags of the same name."""

    db: "str | os.PathLike[str] | Engine | None"
    model: str | Model | None
    thinking: Thinking | None
    max_turns: int | None
    max_cost: float | None
    timeout: float | None
    approval: Mode | None
    allow_tools: Sequence[str]
    deny_tools: Sequence[str]
    ask: Asker | Callable[[ToolCall], Answer | None] | None
    on_event: Listener | None
    resources: Mapping[Any, Any]


class Keywords(Settings, total=False):
    """The keywords of one run, besides `result`."""

    id: str | None
    data: Any
    uid: str | None
    new: bool
    key: str | None
    attachments: Sequence[Attachment | str | os.PathLike[str]]
    approve: str | Sequence[str]
    reject: str | Sequence[str]


def refuse_unknown(keywords: Mapping[str, object], known: type) -> None:
    if unknown := keywords.keys() - known.__annotations__:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")


def read_keywords(message: str | None, result: Any, keywords: Keywords) -> tuple[RunInput, RunOptions]:
    """Errors name keywords, also where a command's tool is the caller."""
    context = contextvars.copy_context()
    context.run(spelling_flags.set, False)
    return context.run(_input, message, keywords), context.run(_options, result, keywords)


def listener_for(on_event: Listener | None) -> Listener | None:
    if on_event is None:
        return None
    if inspect.iscoroutinefunction(on_event):
        raise FlueError("usage_error", "on_event is an `async def`; make it a plain `def`, or use flue.stream()")

    def listen(event: Event) -> None:
        try:
            on_event(event)
        except Exception as error:
            raise user_code_error("agent_error", "the callback on_event failed", error) from error

    return listen


def _input(message: str | None, keywords: Keywords) -> RunInput:
    attachments = keywords.get("attachments", ())
    return RunInput(
        message="" if message is None else message,
        attachments=tuple(item if isinstance(item, Attachment) else attach_file(Path(item)) for item in attachments),
        id=keywords.get("id"),
        data=UNSET if keywords.get("data") is None else keywords["data"],
        uid=keywords.get("uid"),
        new=keywords.get("new", False),
        key=keywords.get("key"),
        approve=names_in(keywords.get("approve")),
        reject=names_in(keywords.get("reject")),
    )


def _options(result: Any, keywords: Keywords) -> RunOptions:
    model = keywords.get("model")
    try:
        ModelChoice(model, keywords.get("thinking"))
        schema = None if result is None else checked_schema(result)
    except (TypeError, ValueError) as cause:
        raise FlueError("usage_error", str(cause)) from None
    stand_in = stand_in_for(model)
    ask = keywords.get("ask")
    return RunOptions(
        model=None if stand_in else model,
        thinking=keywords.get("thinking"),
        stand_in=stand_in,
        limits=Limits(keywords.get("max_turns"), keywords.get("max_cost"), keywords.get("timeout")),
        result=schema,
        typed=True,
        policy=Policy(
            keywords.get("approval"),
            names_in(keywords.get("allow_tools")),
            names_in(keywords.get("deny_tools")),
            ask=ask and _checked_asker(ask),
        ),
        resources=keywords.get("resources") or {},
        protected=db_entry(keywords.get("db")),
    )


def _checked_asker(ask: Callable[[ToolCall], object]) -> Asker:
    async def checked(call: ToolCall) -> Answer | None:
        try:
            answer: Answer | None = await invoke(ask, call)
        except Exception as error:
            raise user_code_error("agent_error", "the callback ask failed", error) from error
        if answer not in (*get_args(Answer), None):
            raise FlueError("agent_error", f'the callback ask returned {answer!r}; return "once", "always" or "no"')
        return answer

    return checked


def names_in(names: str | Sequence[str] | None) -> tuple[str, ...]:
    given: tuple[Any, ...] = (names,) if isinstance(names, str) or callable(names) else tuple(names or ())
    for name in given:
        if not isinstance(name, str):
            raise FlueError("usage_error", f"{name!r} was given where a tool's name or a call's id belongs; give text")
    return given

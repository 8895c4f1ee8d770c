"""Running an agent from Python."""

import asyncio
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, get_args

from msgspec import UNSET
from msgspec.structs import replace

from flue._util.concurrency import invoke
from flue.authoring.model_choice import ModelChoice
from flue.authoring.render import Limits
from flue.envelope import Envelope as Result
from flue.errors import FlueError, user_code_error
from flue.events import Event, Listener
from flue.inputs import attach_file
from flue.interfaces.model import Model
from flue.interfaces.stand_in import scratch_store, stand_in_for
from flue.messages import Attachment, ToolCall
from flue.project.config import find_root, load_project
from flue.runtime.approval import Answer, Asker, Mode, Policy
from flue.runtime.execution import execute
from flue.runtime.job import Job, Setup, as_agent, db_entry
from flue.schemas.schema import checked_schema
from flue.store.opening import open_store

if TYPE_CHECKING:
    from sqlalchemy import Engine


class Options(TypedDict, total=False):
    """The keywords of `run` and `arun`. Most are the command's flags of the same name."""

    id: str | None
    data: Any
    uid: str | None
    new: bool
    key: str | None
    attachments: Sequence[Attachment | str | os.PathLike[str]]
    model: str | Model | None
    db: "str | os.PathLike[str] | Engine | None"
    result: Any
    max_turns: int | None
    max_cost: float | None
    timeout: float | None
    approval: Mode
    allow_tools: Sequence[str]
    deny_tools: Sequence[str]
    ask: Asker | Callable[[ToolCall], Answer | None] | None
    on_event: Listener | None


def run(agent: Callable[[], str | None], message: str, **options: Unpack[Options]) -> Result:
    """Send one message to an agent. Raises `FlueError` unless the run completes."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise FlueError("usage_error", "an event loop is running here; use `await flue.arun(...)`")
    return asyncio.run(arun(agent, message, **options))


async def arun(agent: Callable[[], str | None], message: str, **options: Unpack[Options]) -> Result:
    """`run`, for async code. Cancelling it settles the run as aborted."""
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"run() got an unexpected keyword argument {unknown.pop()!r}")
    if (mode := options.get("approval", "allow")) not in ("allow", "ask", "deny"):
        raise FlueError("usage_error", f"approval must be allow, ask or deny, not {mode!r}")
    if inspect.iscoroutinefunction(options.get("on_event")):
        raise FlueError("usage_error", "on_event is an `async def`; make it a plain `def`, which may fill a queue")
    try:
        ModelChoice(options.get("model"))
        result = None if options.get("result") is None else checked_schema(options["result"])
    except TypeError as cause:
        raise FlueError("usage_error", str(cause)) from None
    attachments, ask = options.get("attachments", ()), options.get("ask")
    job = Job(
        message=message,
        attachments=tuple(item if isinstance(item, Attachment) else attach_file(Path(item)) for item in attachments),
        id=options.get("id"),
        data=UNSET if options.get("data") is None else options["data"],
        uid=options.get("uid"),
        new=options.get("new", False),
        key=options.get("key"),
    )
    named = as_agent(agent)
    source = getattr(getattr(named.function, "__code__", None), "co_filename", None)
    stand_in = stand_in_for(options.get("model"))
    setup = Setup(
        project=load_project(find_root()),
        model=None if stand_in else options.get("model"),
        models=stand_in.instead_of if stand_in else None,
        models_only=stand_in is not None,
        limits=Limits(options.get("max_turns"), options.get("max_cost"), options.get("timeout")),
        result=result,
        typed=True,
        policy=Policy(
            mode, _globs(options.get("allow_tools")), _globs(options.get("deny_tools")), ask=ask and _checked(ask)
        ),
        protected=((Path(source),) if source else ()) + db_entry(options.get("db")),
    )
    async with open_store(setup.project, options.get("db") or (scratch_store() if stand_in else None)) as store:
        envelope = await execute(named, job, setup, store, _guarded(options.get("on_event")))
    if envelope.outcome == "aborted":
        await asyncio.sleep(0)  # anyio repeats its cancel here, and would not know ours
        raise asyncio.CancelledError
    if problem := envelope.error:
        error = FlueError(problem.type, problem.message, problem.details, problem.dev)
        error.result = envelope
        raise error
    return replace(envelope, result=None) if envelope.result is UNSET else envelope


def _guarded(on_event: Listener | None) -> Listener:
    def listen(event: Event) -> None:
        try:
            if on_event:
                on_event(event)
        except Exception as error:
            raise user_code_error("agent_error", "the callback on_event failed", error) from error

    return listen


def _checked(ask: Callable[[ToolCall], object]) -> Asker:
    async def checked(call: ToolCall) -> Answer | None:
        try:
            answer: Answer | None = await invoke(ask, call)
        except Exception as error:
            raise user_code_error("agent_error", "the callback ask failed", error) from error
        if answer not in (*get_args(Answer), None):
            raise FlueError("agent_error", f'the callback ask returned {answer!r}; return "once", "always" or "no"')
        return answer

    return checked


def _globs(patterns: Sequence[str] | None) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns or ())

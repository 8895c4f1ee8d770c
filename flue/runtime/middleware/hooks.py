"""The functions of `use_tool_call` and `use_model_call`, as middleware. An agent's hooks wrap its children too."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import replace
from ulid import ULID

from flue._util.concurrency import invoke
from flue.authoring.functions import name_of
from flue.authoring.tools import ToolError
from flue.errors import FlueError
from flue.events import Changed
from flue.interfaces.model import Request, Response
from flue.messages import AssistantMessage, Text, ToolCall
from flue.runtime.callbacks import failure_of
from flue.runtime.run import AgentRun, Middleware, ModelCall, ProceedWithModel, ProceedWithTool, ToolInvocation
from flue.runtime.scope import Scope, current_scope
from flue.schemas.leniency import loosen

Hook = Callable[..., Any]


class UserHooks(Middleware):
    async def tool_call(self, invocation: ToolInvocation, proceed: ProceedWithTool) -> Any:
        call = invocation.call
        tool = invocation.tools[call.name]
        hooks = [(owner, hook) for owner in _owners(invocation.agent_run) for hook in reversed(owner.spec.tool_hooks)]
        if tool.is_finish or not hooks:
            return await proceed(invocation)
        for owner, hook in hooks:
            proceed = partial(_around_tool, owner, hook, proceed)
        # A guard must see a quoted number or list as the tool will get it.
        if (arguments := loosen(call.input, tool.spec.parameters)) != call.input:
            invocation = replace(invocation, call=call.replace(args=arguments))
        return await proceed(invocation)

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        for owner in _owners(call.agent_run):
            for hook in reversed(owner.spec.model_hooks):
                proceed = partial(_around_model, owner, hook, proceed)
        return await proceed(call)


def _owners(agent_run: AgentRun) -> list[AgentRun]:
    """The agents whose hooks apply, the innermost first. A run that a hook itself started is not wrapped by it."""
    owners = [agent_run]
    while (child := owners[-1]).parent:
        owners.append(child.parent)
    skipped = [owner.started_by_hook_of for owner in owners]
    return [owner for owner in owners if owner not in skipped]


async def _around_tool(owner: AgentRun, hook: Hook, proceed: ProceedWithTool, invocation: ToolInvocation) -> Any:
    original = invocation.call

    async def go_on(call: ToolCall) -> Any:
        if not isinstance(call, ToolCall) or call.name != original.name:
            raise _Misuse("give proceed() the call; its args may be changed, but not its name")
        changed = original if call.args == original.input else original.replace(args=call.args)
        return await proceed(replace(invocation, call=changed))

    return await _call_hook(owner, invocation.agent_run, original.id, hook, replace(original), go_on)


async def _around_model(owner: AgentRun, hook: Hook, proceed: ProceedWithModel, call: ModelCall) -> Response:
    async def go_on(request: Request) -> Response:
        if not isinstance(request, Request):
            raise _Misuse("give proceed() the request, or request.replace(...)")
        return await proceed(replace(call, request=request))

    match value := await _call_hook(owner, call.agent_run, call.agent_run.id, hook, call.request, go_on):
        case Response():
            return value
        case AssistantMessage():
            return Response(value)
        case str():
            return Response(AssistantMessage((Text(value),)))
    message = f"the hook {name_of(hook)} returned a {type(value).__name__}; return what proceed() gave, or text"
    raise owner.run.fail(FlueError("agent_error", message))


class _Misuse(TypeError):
    """A hook has called `proceed` wrongly."""


async def _call_hook(
    owner: AgentRun,
    agent_run: AgentRun,
    parent: str | None,
    hook: Hook,
    subject: object,
    go_on: Callable[[Any], Awaitable[Any]],
) -> Any:
    """Call `hook(subject, proceed)`, where `subject` is a tool call or a request, and `proceed` leads to `go_on`.

    What `proceed` raised passes through. Any other error of the hook fails the run, so that a broken guard is noticed.

    Args:
        owner: The agent that has the hook.
        agent_run: The agent that makes the call, which may be a child of `owner`.
    """
    values: list[Any] = []
    errors: list[BaseException] = []
    state = owner.inputs.state

    async def proceed(changed: Any) -> Any:
        current_scope.set(None)  # the wrapped call is not part of the hook
        try:
            with state.outside(transaction):
                values.append(await go_on(changed))
        except BaseException as error:
            if not isinstance(error, _Misuse):
                errors.append(error)
            raise
        return values[-1]

    try:
        with state.transaction() as transaction:
            scope = Scope(agent_run, f"hook_{ULID()}", transaction, parent=parent)
            scope.hook_of = owner
            async with scope:
                value = await invoke(hook, subject, lambda changed: scope.perform(proceed(changed)))
                if inspect.isawaitable(value):  # `return proceed(call)` in an async hook
                    value = await value
    except BaseException as error:
        if error in errors or (isinstance(error, ToolError) and isinstance(subject, ToolCall)):
            raise
        failure = failure_of(agent_run, f"the hook {name_of(hook)} failed", error)
        if isinstance(failure, FlueError):
            agent_run.run.fail(failure)
        raise failure from error
    finally:
        if changes := state.commit(transaction):
            await owner.record(Changed(changes))
    # Such a value is a verdict or a changed call. As a result it would report a success, although nothing has run.
    if isinstance(value, bool | ToolCall) and not (values or errors):
        message = f"the hook {name_of(hook)} returned a {type(value).__name__} without calling proceed()"
        refusal = "flue.ToolError" if isinstance(subject, ToolCall) else "flue.Stop"
        advice = f"return proceed(...) to make the call, or raise {refusal} to refuse it"
        raise agent_run.run.fail(FlueError("agent_error", f"{message}; {advice}"))
    if value is not None:
        return value
    if values:  # a hook that only observes need not return the value
        return values[-1]
    if errors:
        raise errors[-1]
    message = (
        f"the hook {name_of(hook)} neither called proceed() nor returned a value; end it with `return proceed(...)`"
    )
    raise agent_run.run.fail(FlueError("agent_error", f"{message}, and in an async hook await that"))

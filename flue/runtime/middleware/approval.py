"""Whether a tool call may run: the policies, the question to the user, and the wait for a later answer."""

from typing import Any

from msgspec.structs import replace
from ulid import ULID

from flue.authoring.state import Transaction
from flue.authoring.tools import Tool, ToolError
from flue.envelope import Denial
from flue.errors import FlueError, option
from flue.events import Deferred
from flue.messages import ToolCall
from flue.runtime.policy import Answer, Policy, matches
from flue.runtime.run import AgentRun, Middleware, Paused, ProceedWithTool, ToolInvocation
from flue.runtime.scope import Scope


class Denied(ToolError):
    def __init__(self, call: ToolCall, reason: str, *, is_final: bool = True) -> None:
        advice = " Do not try to work around that." if is_final else ""
        super().__init__(f"This call was denied: {reason}.{advice}")
        self.denial = Denial(call.name, call.input, reason)


class Approval(Middleware):
    def prepare(self, agent_run: AgentRun) -> None:
        if not agent_run.spec.harness:
            for policy in agent_run.policies:
                policy.check_patterns()

    async def tool_call(self, invocation: ToolInvocation, proceed: ProceedWithTool) -> Any:
        agent_run = invocation.agent_run
        call = invocation.call
        tool = invocation.tools[call.name]
        if tool.is_finish:  # no policy may refuse the typed result
            return await proceed(invocation)
        by_default = await _needs_approval_by_default(agent_run, tool, call)
        try:
            is_approved = await approve(
                agent_run, call, read_only=tool.read_only, by_default=by_default, wait=invocation.must_wait
            )
        except Denied as denied:
            invocation.denials.append(denied.denial)
            raise
        invocation.denials.clear()
        if is_approved:
            invocation = replace(invocation, must_wait=False)  # the user has chosen to let it go first
        return await proceed(invocation)


def warn_of_misspelt_denials(agent_run: AgentRun) -> None:
    """A pattern that matches nothing may be meant for a later tool or a subagent's, so only a near miss is named."""
    if agent_run.parent or not (patterns := agent_run.policies[0].deny):
        return
    from difflib import get_close_matches

    names = list(agent_run.toolset.by_name(agent_run.spec))
    for pattern in patterns:
        is_used = any(matches(name, (pattern,)) for name in names)
        if not is_used and (close := get_close_matches(pattern, names, 1, cutoff=0.8)):
            agent_run.notify(f"{option('deny_tools')} {pattern!r} matches no tool, so {close[0]} is not denied")


async def approve(
    agent_run: AgentRun, call: ToolCall, *, read_only: bool, by_default: bool = False, wait: bool = False
) -> bool:
    """Raises `Denied` or `Paused` unless the call may run. Says whether the user approved this very call.

    With `wait`, nobody is asked now, because an earlier call has not been decided yet.
    """
    run = agent_run.run
    asking = _policies_that_ask(agent_run, call, read_only=read_only, by_default=by_default)
    if call.id in run.decisions:
        approved = run.decisions.pop(call.id)
        if not run.decisions:
            run.decisions_used.set()
        if approved is None:
            raise Denied(call, "the user said no")
        if (approved.name, approved.input) == (call.name, call.input):
            return True
    if not asking:
        return False
    answer = None if wait else await _ask(agent_run, asking, call)
    if answer == "no":
        raise Denied(call, "the user said no")
    if answer:
        return False
    if agent_run.can_wait:
        earlier = agent_run.history.deferred.get(call.id)
        settings = run.options.settings()
        is_stored = earlier and earlier.needs_approval and earlier.call == call and earlier.settings == settings
        if not is_stored:
            await agent_run.record(Deferred(call, needs_approval=True, settings=settings))
        raise Paused
    message = (
        f"{call.name} needs approval and there is no terminal to ask. Allow it with {option('allow_tools')}"
        f" {call.name}, or set {option('approval')} to allow or deny"
    )
    run.fail(FlueError("approval_unavailable", message))
    raise Denied(call, "nobody could be asked for approval", is_final=False)


def may_need_approval(agent_run: AgentRun, tool: Tool) -> bool:
    """Whether a call of this tool could need approval, with some arguments."""
    call = ToolCall("", tool.spec.name, "{}")
    try:
        return bool(_policies_that_ask(agent_run, call, read_only=tool.read_only, by_default=bool(tool.approval)))
    except Denied:
        return False


def _policies_that_ask(agent_run: AgentRun, call: ToolCall, *, read_only: bool, by_default: bool) -> list[Policy]:
    """The policies that want the user asked, innermost first. Raises `Denied` if a policy forbids the call.

    A nested run's policy can add rules, but waive none.
    """
    asking = []
    for policy in reversed(agent_run.policies):
        if matches(call.name, policy.deny):
            raise Denied(call, f"{option('deny_tools')} forbids it")
        needs_approval = (by_default and policy is agent_run.policies[0]) or matches(call.name, policy.confirm)
        if matches(call.name, policy.allow) or policy.mode == "allow" or (read_only and not needs_approval):
            continue
        if policy.mode == "deny":
            raise Denied(call, "approval is set to deny")
        if policy.mode == "ask" or needs_approval:
            asking.append(policy)
    return asking


async def _needs_approval_by_default(agent_run: AgentRun, tool: Tool, call: ToolCall) -> bool:
    if not callable(tool.approval):
        return tool.approval
    try:
        # The user's function may ask a model with `flue.run`, which must join this run.
        transaction = Transaction(agent_run.inputs.state)
        async with Scope(agent_run, f"approval_{ULID()}", transaction, parent=call.id):
            return await tool.approval(call.input)
    except FlueError as error:
        raise agent_run.run.fail(error) from None


async def _ask(agent_run: AgentRun, policies: list[Policy], call: ToolCall) -> Answer | None:
    """A nested run may have an `ask` function of its own. Then both that one and the outer one must agree."""
    run = agent_run.run
    outer_ask = agent_run.policies[0].ask
    async with run.question_lock:
        for ask in dict.fromkeys(policy.ask or outer_ask for policy in policies):
            if ask is outer_ask and call.name in run.always_allowed:
                continue
            try:
                answer = await ask(call) if ask else None
            except FlueError as error:
                run.fail(error)
                raise Denied(call, "asking for approval failed", is_final=False) from None
            if answer in (None, "no"):
                return answer
            if answer == "always" and ask is outer_ask:
                run.always_allowed.add(call.name)
    return "once"

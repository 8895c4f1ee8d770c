"""Checking that a harness can do what the agent asks for, and starting its process."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec import Struct

from flue._util import redaction, stdio
from flue.acp.client.presets import Preset, locate, preset_for
from flue.errors import FlueError, option
from flue.events import Logged
from flue.inputs import seconds_from
from flue.mcp.secrets import register_secrets
from flue.runtime.run import AgentRun

START_TIMEOUT_VARIABLE = "FLUE_HARNESS_START_TIMEOUT"

_START_TIMEOUT = 30.0


class Launch(Struct, frozen=True, kw_only=True):
    preset: Preset
    command: list[str]
    cwd: Path
    env: dict[str, str]
    model: str | None
    resume: str | None
    """The id of the session to continue."""
    start_timeout: float
    """The seconds that each step of starting may take."""

    @property
    def label(self) -> str:
        return f"{self.preset.name}/{self.model}" if self.model else self.preset.name


def plan_launch(agent_run: AgentRun) -> Launch:
    harness = agent_run.spec.harness
    override = agent_run.model_override
    assert harness is not None
    _refuse_unsupported(agent_run)
    _warn_about_outer_hooks(agent_run)
    resume = _session_to_resume(agent_run)
    start_timeout = seconds_from(START_TIMEOUT_VARIABLE, _START_TIMEOUT)
    program, *given = (harness.command,) if isinstance(harness.command, str) else harness.command or ("",)
    preset = preset_for(program)
    cwd = Path(os.path.realpath(os.path.expanduser(harness.cwd or ".")))
    if not os.path.isdir(cwd):
        raise FlueError("harness_unavailable", f"the harness's folder {cwd} does not exist; make it, or change cwd")
    redaction.register_variables(harness.env)
    for connection in agent_run.spec.mcp.values():
        register_secrets(connection)
    # The whole environment, because that is where many harnesses find their login.
    env = {**os.environ, "PWD": str(cwd), **preset.env, **harness.env}
    return Launch(
        preset=preset,
        command=[locate(program, env), *preset.arguments_with(given)],
        cwd=cwd,
        env=env,
        model=override if isinstance(override, str) else harness.model,
        resume=resume,
        start_timeout=start_timeout,
    )


async def start(launch: Launch, agent_run: AgentRun, stack: AsyncExitStack) -> stdio.Peer:
    """The harness runs until `stack` is closed."""
    program = launch.command[0]
    cwd = launch.cwd
    env = dict(launch.env)

    def notify(text: str) -> None:
        agent_run.emit(Logged(f"{launch.preset.name}: {text}"))

    try:
        if prefix := launch.preset.opencode_prefix:
            from flue.acp.client.opencode import asking_variables

            async with asyncio.timeout(launch.start_timeout):
                env |= await asking_variables(program, prefix, env, cwd, agent_run.spec.mcp, notify)
        return await stack.enter_async_context(stdio.spawn(launch.command, env=env, cwd=cwd, on_noise=notify))
    except TimeoutError:
        reason = f"it did not print its settings within {launch.start_timeout:g} s"
    except (OSError, ValueError, TypeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    message = f"the harness {program} could not be started: {reason}. Check that it runs by itself"
    raise FlueError("harness_unavailable", message)


def _refuse_unsupported(agent_run: AgentRun) -> None:
    if agent_run.stand_in or (agent_run.parent and agent_run.is_dry_run):
        raise FlueError("usage_error", "a harness has no model turns to script, replay or echo; run it without them")
    spec = agent_run.spec
    unsupported = {
        "use_tool()": spec.tools,
        "use_subagent()": spec.subagents,
        "use_sandbox()": spec.sandbox,
        "use_tool_call() or use_model_call()": spec.tool_hooks or spec.model_hooks,
        "use_skill()": spec.skills,
        f"use_result() or {option('result')}": spec.result,
        "use_mcp_connection(tools=...)": any(server.tools is not None for server in spec.mcp.values()),
        "use_mcp_connection(cwd=...)": any(server.cwd for server in spec.mcp.values()),
        "a Model object": not isinstance(agent_run.model_override, str | None),
    }
    if used := [name for name, value in unsupported.items() if value]:
        raise FlueError(
            "usage_error",
            f"a harness runs its own model and tools, so it cannot work with {'; '.join(used)}."
            " Drop that, or call use_model() in place of use_harness(). To give a harness tools, serve them over MCP",
        )


def _warn_about_outer_hooks(agent_run: AgentRun) -> None:
    outer = agent_run.parent
    while outer and not outer.spec.tool_hooks:
        outer = outer.parent
    if outer:
        agent_run.notify(f"the use_tool_call() hooks of {outer.agent.name} do not see the calls of a harness")


def _session_to_resume(agent_run: AgentRun) -> str | None:
    conversation = agent_run.run.conversation
    asked = agent_run.run.options.harness_session
    stored = conversation.totals.harness
    subject = f"conversation {conversation.row.id!r}"
    if stored and asked not in (None, stored.session_id):
        message = f"{subject} has the session {stored.session_id!r}, not {asked!r}; drop --id or --resume"
        raise FlueError("usage_error", message)
    if not stored and conversation.history.last_turn:
        message = f"{subject} was held with a model, and a harness cannot continue it; use another {option('id')}"
        raise FlueError("resume_unsupported", message)
    return stored.session_id if stored else asked

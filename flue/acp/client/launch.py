"""Starting a harness, once all that it cannot do has been refused."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec import Struct

from flue._util import redaction, stdio
from flue.acp.client.presets import Preset, locate, preset_for
from flue.errors import FlueError
from flue.events import Logged
from flue.inputs import seconds_from
from flue.mcp.secrets import register_secrets
from flue.runtime.run import AgentRun

PATIENCE_VARIABLE = "FLUE_HARNESS_START_TIMEOUT"

_PATIENCE = 30.0


class Launch(Struct, frozen=True, kw_only=True):
    preset: Preset
    command: list[str]
    cwd: Path
    env: dict[str, str]
    model: str | None
    resume: str | None
    patience: float
    """The seconds that each step of starting may take."""

    @property
    def label(self) -> str:
        return f"{self.preset.name}/{self.model}" if self.model else self.preset.name


def plan_launch(agent_run: AgentRun) -> Launch:
    harness, override = agent_run.spec.harness, agent_run.model_override
    assert harness is not None
    _refuse_the_impossible(agent_run)
    resume, patience = _session_to_resume(agent_run), seconds_from(PATIENCE_VARIABLE, _PATIENCE)
    program, *given = (harness.command,) if isinstance(harness.command, str) else harness.command or ("",)
    preset, cwd = preset_for(program), Path(os.path.realpath(os.path.expanduser(harness.cwd or ".")))
    if not os.path.isdir(cwd):
        raise FlueError("harness_unavailable", f"the harness's folder {cwd} does not exist; make it, or change cwd")
    redaction.register_variables(harness.env)
    for connection in agent_run.spec.mcp.values():
        register_secrets(connection)
    # The whole environment, because that is where many harnesses find their login.
    env = {**os.environ, "PWD": str(cwd), **preset.env, **harness.env}
    return Launch(
        preset=preset,
        command=[locate(program, env), *preset.completed(given)],
        cwd=cwd,
        env=env,
        model=override if isinstance(override, str) else harness.model,
        resume=resume,
        patience=patience,
    )


async def start(launch: Launch, agent_run: AgentRun, stack: AsyncExitStack) -> stdio.Peer:
    """The harness runs until `stack` is closed."""
    program, cwd, env = launch.command[0], launch.cwd, dict(launch.env)

    def notify(text: str) -> None:
        agent_run.emit(Logged(f"{launch.preset.name}: {text}"))

    try:
        if prefix := launch.preset.opencode_prefix:
            from flue.acp.client.opencode import asking_variables

            async with asyncio.timeout(launch.patience):
                env |= await asking_variables(program, prefix, env, cwd, agent_run.spec.mcp, notify)
        return await stack.enter_async_context(stdio.spawn(launch.command, env=env, cwd=cwd, on_noise=notify))
    except TimeoutError:
        reason = f"it did not tell its settings within {launch.patience:g} s"
    except (OSError, ValueError, TypeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    message = f"the harness {program} could not be started: {reason}. Check that it runs by itself"
    raise FlueError("harness_unavailable", message)


def _refuse_the_impossible(agent_run: AgentRun) -> None:
    if agent_run.stand_in or (agent_run.parent and agent_run.is_dry_run):
        raise FlueError("usage_error", "a harness has no model turns to script, replay or echo; run it without them")
    render = agent_run.spec
    impossible = {
        "use_tool()": render.tools,
        "use_subagent()": render.subagents,
        "use_sandbox()": render.sandbox,
        "use_tool_call() or use_model_call()": render.tool_hooks or render.model_hooks,
        "use_skill()": render.skills,
        "use_result() or --schema": render.result,
        "use_mcp_connection(tools=...)": any(server.tools is not None for server in render.mcp.values()),
        "use_mcp_connection(cwd=...)": any(server.cwd for server in render.mcp.values()),
        "a Model object": not isinstance(agent_run.model_override, str | None),
    }
    if used := [name for name, value in impossible.items() if value]:
        raise FlueError(
            "usage_error",
            f"a harness runs its own model and tools, so it cannot work with {'; '.join(used)}."
            " Drop that, or call use_model() in place of use_harness(). To give a harness tools, serve them over MCP",
        )


def _session_to_resume(agent_run: AgentRun) -> str | None:
    journal, asked = agent_run.run.conversation, agent_run.run.options.harness_session
    stored, id = journal.totals.harness, journal.row.id
    if stored and asked not in (None, stored.session_id):
        message = f"conversation {id!r} has the session {stored.session_id!r}, not {asked!r}; drop --id or --resume"
        raise FlueError("usage_error", message)
    if not stored and journal.history.last_turn:
        message = f"conversation {id!r} was held with a model, and a harness cannot continue it; use another --id"
        raise FlueError("resume_unsupported", message)
    return stored.session_id if stored else asked

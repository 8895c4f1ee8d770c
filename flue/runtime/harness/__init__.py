"""An ACP harness in place of the model loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from flue import masking
from flue.authoring.render import Harness
from flue.bridges import stdio
from flue.bridges.acp.presets import locate, preset_for
from flue.errors import FlueError
from flue.events import Logged
from flue.runtime.run import Strand

START_SECONDS = 30.0
START_VARIABLE = "FLUE_HARNESS_START_TIMEOUT"


@asynccontextmanager
async def harness_driver(strand: Strand) -> AsyncIterator[tuple[str, Callable[[], Awaitable[None]]]]:
    """Start the agent's harness. Gives what stands for the model's name, and the work to do once admitted."""
    run, harness = strand.run, strand.latest.harness
    assert harness is not None
    model = _checked_model(strand, harness)
    resume, patience = _session_to_resume(strand), _patience()
    program, *given = (harness.command,) if isinstance(harness.command, str) else harness.command or ("",)
    preset, cwd = preset_for(program), Path(os.path.realpath(os.path.expanduser(harness.cwd or ".")))
    if not os.path.isdir(cwd):
        raise FlueError("harness_unavailable", f"the harness's folder {cwd} does not exist; make it, or change cwd")

    # The whole environment, because that is where many harnesses find their login.
    env = {**os.environ, "PWD": str(cwd), **preset.env, **harness.env}
    extra = [item for server in strand.latest.mcp.values() for item in (server.env | server.headers).items()]
    for secret in masking.Masker([*harness.env.items(), *extra]).secrets:
        masking.register(secret)
    run.mask = masking.Masker()

    def notify(text: str) -> None:
        strand.emit(Logged(f"{preset.name}: {text}"))

    async with AsyncExitStack() as afterwards, AsyncExitStack() as process:
        try:
            command = [locate(program, env), *preset.completed(given)]
            if prefix := preset.opencode_prefix:
                from flue.bridges.acp.opencode import asking_variables

                async with asyncio.timeout(patience):
                    env |= await asking_variables(command[0], prefix, env, cwd, strand.latest.mcp, notify)
            peer = await process.enter_async_context(stdio.spawn(command, env=env, cwd=cwd, on_noise=notify))
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or str(error) or f"it did not answer within {patience:g} s"
            message = f"the harness {program!r} could not be started: {reason}. Check that it runs by itself"
            raise FlueError("harness_unavailable", message) from None

        # Imported only now, while the harness boots.
        from flue.bridges.acp.link import Link
        from flue.runtime.harness.work import HarnessWork

        link = Link(peer, preset.name)
        afterwards.push_async_callback(link.close)
        work = HarnessWork(strand, link, preset, cwd, hang_up=process.aclose)

        async def drive() -> None:
            try:
                await work.connect(resume, model, patience)
            except TimeoutError:
                problem = f"{preset.name} did not get ready within {patience:g} s. Check that `{' '.join(command)}`"
                problem += f" speaks ACP on stdin and stdout, or give it longer with {START_VARIABLE}"
                raise FlueError("harness_unavailable", peer.explain(problem)) from None
            await work.converse()

        yield "/".join(filter(None, (preset.name, model))), drive


def _checked_model(strand: Strand, harness: Harness) -> str | None:
    """The model to ask the harness for, once all that a harness cannot do has been refused."""
    render, setup = strand.latest, strand.run.setup
    impossible = {
        "use_tool()": render.tools,
        "use_subagent()": render.subagents,
        "use_sandbox()": render.sandbox,
        "use_skill()": render.skills,
        "use_result() or --schema": render.result,
        "use_mcp_connection(tools=...)": any(server.tools is not None for server in render.mcp.values()),
        "a Model object": not isinstance(setup.model, str | None),
    }
    if used := [name for name, value in impossible.items() if value]:
        raise FlueError(
            "usage_error",
            f"a harness runs its own model and tools, so it cannot work with {'; '.join(used)}."
            " Drop that, or call use_model() in place of use_harness(). To give a harness tools, serve them over MCP",
        )
    if strand.run.limits.max_cost:
        message = "a cost limit needs a price, and a harness tells none in time; bound it with --timeout or --max-turns"
        raise FlueError("model_not_found", message)
    return setup.model if isinstance(setup.model, str) else harness.model


def _session_to_resume(strand: Strand) -> str | None:
    journal, asked = strand.run.journal, strand.run.setup.resume
    stored, id = journal.tally.harness, journal.conversation.id
    if stored and asked not in (None, stored.session_id):
        message = f"conversation {id!r} has the session {stored.session_id!r}, not {asked!r}; drop --id or --resume"
        raise FlueError("usage_error", message)
    if not stored and journal.history.last_turn:
        message = f"conversation {id!r} was held with a model, and a harness cannot continue it; use another --id"
        raise FlueError("resume_unsupported", message)
    return stored.session_id if stored else asked


def _patience() -> float:
    setting = os.environ.get(START_VARIABLE, "").strip()
    try:
        if (seconds := float(setting or START_SECONDS)) > 0:
            return seconds
    except ValueError:
        pass
    raise FlueError("usage_error", f"{START_VARIABLE} must be a number of seconds above 0, not {setting!r}")

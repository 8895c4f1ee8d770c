"""A run's work in a harness: opening the session, then a turn for each message."""

import asyncio
from collections.abc import Awaitable, Callable

from flue._util.concurrency import uninterrupted
from flue.acp.client import session, wire
from flue.acp.client.artifacts import Artifacts
from flue.acp.client.connection import AcpConnection
from flue.acp.client.files import Files
from flue.acp.client.launch import PATIENCE_VARIABLE, Launch
from flue.acp.client.presets import PRESETS, takes_files
from flue.acp.client.turn import Turn
from flue.acp.client.usage import Meter
from flue.envelope import HarnessInfo
from flue.errors import ErrorType, FlueError
from flue.events import HarnessConnected
from flue.messages import Stop, Text, UserMessage, UserPart
from flue.runtime import callbacks
from flue.runtime.middleware.limits import count_turn
from flue.runtime.outcome import require_evidence
from flue.runtime.recovery import finish_open_calls
from flue.runtime.run import AgentRun

# How long text is waited for after the end of a turn: every run pays the first, so it is short.
_QUIET, _QUIET_IF_LIKELY = 0.05, 1.0

_BAD_ENDINGS: dict[str | None, tuple[Stop, ErrorType, str]] = {
    "max_tokens": ("length", "output_truncated", "ask for less at a time"),
    "refusal": ("refusal", "refused", "rephrase the task"),
    "max_turn_requests": ("error", "limit_exceeded", "resume the session to go on"),
    None: ("error", "harness_failed", "resume the session, or try again"),
}


class Work:
    def __init__(
        self, agent_run: AgentRun, link: AcpConnection, launch: Launch, hang_up: Callable[[], Awaitable[None]]
    ) -> None:
        self._agent_run, self._link, self._launch, self._hang_up = agent_run, link, launch, hang_up
        self._files, self._artifacts, self._meter = (
            Files(agent_run, launch.cwd),
            Artifacts(agent_run, launch.cwd),
            Meter(),
        )
        self._prompted = False

    async def drive(self) -> None:
        launch = self._launch
        try:
            await self._connect()
        except TimeoutError:
            problem = (
                f"{launch.preset.name} did not get ready within {launch.patience:g} s."
                f" Check that `{' '.join(launch.command)}` speaks ACP on stdin and stdout,"
                f" or give it longer with {PATIENCE_VARIABLE}"
            )
            raise FlueError("harness_unavailable", self._link.peer.explain(problem)) from None
        await finish_open_calls(self._agent_run)
        await self._artifacts.look_before(briefly=True)
        await callbacks.on_start(self._agent_run)
        finish_callbacks = callbacks.FinishCallbacks(self._agent_run)
        while True:
            await self._turn()
            require_evidence(self._agent_run.history.progress)
            if not await finish_callbacks.send_back():
                return

    async def _connect(self) -> None:
        agent_run, link, launch, preset = self._agent_run, self._link, self._launch, self._launch.preset
        async with asyncio.timeout(launch.patience):
            greeting = await session.greet(link, offer_files=takes_files(launch.command))
        can, about = greeting.agent_capabilities or wire.Capabilities(), greeting.agent_info or wire.AgentInfo()
        id = preset.name if preset in PRESETS else about.name or preset.name
        if (stored := agent_run.run.conversation.totals.harness) and stored.id != id:
            raise FlueError("resume_unsupported", f"this conversation lives in {stored.id}, not {id}; use another --id")
        takes_images = (can.prompt_capabilities or {}).get("image")
        if not takes_images and any(item.image for item in agent_run.inputs.delivery.attachments):
            raise FlueError("invalid_request", f"{preset.name} does not take images; name the file in the message")
        takes_documents = (can.prompt_capabilities or {}).get("embeddedContext")
        if not takes_documents and any(item.document for item in agent_run.inputs.delivery.attachments):
            raise FlueError("invalid_request", f"{preset.name} does not take PDFs; name the file in the message")

        servers = session.servers_for(link, can, agent_run.spec.mcp.values(), agent_run.emit)
        async with asyncio.timeout(launch.patience * 2):  # it may have MCP servers to start, or a long session to load
            state = await session.open_session(link, can, launch.cwd, servers, launch.resume)
            if preset.mode:
                await session.select_mode(link, state, preset.mode)
            if launch.model:
                await session.select_model(link, state, launch.model)
        self._meter.cost_before = None if launch.resume else 0.0
        await agent_run.record(HarnessConnected(HarnessInfo(id, about.version, link.session_id or "")))

    async def _turn(self) -> None:
        agent_run, link = self._agent_run, self._link
        if agent_run.history.done:  # a key whose process died after the last word
            return
        count_turn(agent_run)
        turn = Turn(agent_run, self._launch.label, self._files, self._artifacts, self._meter)
        stop: Stop = "error"
        try:
            blocks = [wire.block(part) for part in self._next_message()]
            ending = await link.prompt(blocks, turn.handle, agent_run.run.raise_if_failed)
            self._meter.count_ending(ending)
            more_is_likely = self._launch.preset.trails or not turn.reply
            await link.settle(turn.handle, quiet=_QUIET_IF_LIKELY if more_is_likely else _QUIET)
            if not agent_run.spec.on_finish:  # nothing more will be asked, so hear out what it says on leaving
                await self._hang_up()
                await link.settle(turn.handle)
            stop = "end"
            if ending.stop_reason != "end_turn":
                stop, type, advice = _BAD_ENDINGS.get(ending.stop_reason, _BAD_ENDINGS[None])
                raise FlueError(type, f"{link.name} ended its turn as {ending.stop_reason!r}; {advice}")
        finally:
            await uninterrupted(turn.close(stop))
            if turn.wrote_unnamed_files:
                await self._artifacts.look_after()

    def _next_message(self) -> list[UserPart]:
        agent_run = self._agent_run
        if self._prompted:  # a finish callback has more to say
            last = agent_run.history.messages[-1]
            assert isinstance(last, UserMessage)
            return list(last.parts)
        self._prompted, delivery = True, agent_run.inputs.delivery
        text = "\n\n".join((*agent_run.spec.instructions, *agent_run.spec.status_texts, delivery.text))
        return [Text(text), *(attachment.part() for attachment in delivery.attachments)]

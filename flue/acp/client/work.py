"""A run's work in a harness: opening the session, then a turn for each message."""

import asyncio
from collections.abc import Awaitable, Callable

from flue._util.concurrency import uninterrupted
from flue.acp.client import session, wire
from flue.acp.client.artifacts import Artifacts
from flue.acp.client.files import Files
from flue.acp.client.launch import PATIENCE_VARIABLE, Launch
from flue.acp.client.link import Link
from flue.acp.client.presets import PRESETS, takes_files
from flue.acp.client.turn import Turn
from flue.acp.client.usage import Meter
from flue.envelope import HarnessInfo
from flue.errors import ErrorType, FlueError
from flue.events import HarnessConnected
from flue.messages import Image, Stop, Text, UserMessage
from flue.runtime.calls import close_interrupted_calls
from flue.runtime.loop import with_callbacks
from flue.runtime.run import Strand

# How long text is waited for after the end of a turn: every run pays the first, so it is short.
_QUIET, _QUIET_IF_LIKELY = 0.05, 1.0

_BAD_ENDINGS: dict[str | None, tuple[Stop, ErrorType, str]] = {
    "max_tokens": ("length", "output_truncated", "ask for less at a time"),
    "refusal": ("refusal", "refused", "rephrase the task"),
    "max_turn_requests": ("error", "limit_exceeded", "resume the session to go on"),
    None: ("error", "harness_failed", "resume the session, or try again"),
}


class Work:
    def __init__(self, strand: Strand, link: Link, launch: Launch, hang_up: Callable[[], Awaitable[None]]) -> None:
        self._strand, self._link, self._launch, self._hang_up = strand, link, launch, hang_up
        self._files, self._artifacts, self._meter = Files(strand, launch.cwd), Artifacts(strand, launch.cwd), Meter()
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
        await close_interrupted_calls(self._strand, {})
        await self._artifacts.look_before(briefly=True)
        await with_callbacks(self._strand, self._turn)

    async def _connect(self) -> None:
        strand, link, launch, preset = self._strand, self._link, self._launch, self._launch.preset
        async with asyncio.timeout(launch.patience):
            greeting = await session.greet(link, offer_files=takes_files(launch.command))
        can, about = greeting.agent_capabilities or wire.Capabilities(), greeting.agent_info or wire.AgentInfo()
        id = preset.name if preset in PRESETS else about.name or preset.name
        if (stored := strand.run.journal.tally.harness) and stored.id != id:
            raise FlueError("resume_unsupported", f"this conversation lives in {stored.id}, not {id}; use another --id")
        takes_images = (can.prompt_capabilities or {}).get("image")
        if not takes_images and any(item.image for item in strand.inputs.delivery.attachments):
            raise FlueError("invalid_request", f"{preset.name} does not take images; name the file in the message")

        servers = session.servers_for(link, can, strand.latest.mcp.values(), strand.emit)
        async with asyncio.timeout(launch.patience * 2):  # it may have MCP servers to start, or a long session to load
            state = await session.open_session(link, can, launch.cwd, servers, launch.resume)
            if preset.mode:
                await session.select_mode(link, state, preset.mode)
            if launch.model:
                await session.select_model(link, state, launch.model)
        self._meter.cost_before = None if launch.resume else 0.0
        await strand.record(HarnessConnected(HarnessInfo(id, about.version, link.session_id or "")))

    async def _turn(self) -> None:
        strand, link = self._strand, self._link
        if strand.history.done:  # a key whose process died after the last word
            return
        strand.run.begin_turn()
        turn = Turn(strand, self._launch.label, self._files, self._artifacts, self._meter)
        stop: Stop = "error"
        try:
            blocks = [wire.block(part) for part in self._next_message()]
            ending = await link.prompt(blocks, turn.handle, strand.run.check)
            self._meter.count_ending(ending)
            more_is_likely = self._launch.preset.trails or not turn.reply
            await link.settle(turn.handle, quiet=_QUIET_IF_LIKELY if more_is_likely else _QUIET)
            if not strand.latest.on_finish:  # nothing more will be asked, so hear out what it says on leaving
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

    def _next_message(self) -> list[Text | Image]:
        strand = self._strand
        if self._prompted:  # a finish callback has more to say
            last = strand.history.messages[-1]
            assert isinstance(last, UserMessage)
            return list(last.parts)
        self._prompted, delivery = True, strand.inputs.delivery
        text = "\n\n".join((*strand.latest.instructions, delivery.text))
        return [Text(text), *(attachment.part() for attachment in delivery.attachments)]

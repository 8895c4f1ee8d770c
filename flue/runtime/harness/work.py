"""A run's work in a harness: opening the session, then a turn for each message."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from flue.bridges.acp import session, wire
from flue.bridges.acp.link import Link
from flue.bridges.acp.presets import PRESETS, Preset
from flue.concurrency import uninterrupted
from flue.envelope import HarnessInfo
from flue.errors import ErrorType, FlueError
from flue.events import HarnessConnected
from flue.messages import Image, Stop, Text, UserMessage
from flue.runtime.calls import close_interrupted_calls
from flue.runtime.harness.files import HarnessFiles
from flue.runtime.harness.turn import Turn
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


class HarnessWork:
    def __init__(
        self, strand: Strand, link: Link, preset: Preset, cwd: Path, hang_up: Callable[[], Awaitable[None]]
    ) -> None:
        self._strand, self._link, self._preset, self._cwd, self._hang_up = strand, link, preset, cwd, hang_up
        self._files = HarnessFiles(strand, cwd)
        self._label = preset.name
        self._spent: float | None = None
        """What the session has cost so far, if that is known."""
        self._prompted = False

    async def connect(self, resume: str | None, model: str | None, patience: float) -> None:
        """Raises TimeoutError if a step takes longer than `patience`."""
        strand, link, preset = self._strand, self._link, self._preset
        async with asyncio.timeout(patience):
            greeting = await session.greet(link)
        can, about = greeting.agent_capabilities or wire.Capabilities(), greeting.agent_info or wire.AgentInfo()
        id = preset.name if preset in PRESETS else about.name or preset.name
        if (stored := strand.run.journal.tally.harness) and stored.id != id:
            raise FlueError("resume_unsupported", f"this conversation lives in {stored.id}, not {id}; use another --id")
        takes_images = (can.prompt_capabilities or {}).get("image")
        if not takes_images and any(item.image for item in strand.inputs.delivery.attachments):
            raise FlueError("invalid_request", f"{preset.name} does not take images; name the file in the message")

        servers = session.servers_for(link, can, strand.latest.mcp.values(), strand.emit)
        async with asyncio.timeout(patience * 2):  # it may have MCP servers to start, or a long session to load
            state = await session.open_session(link, can, self._cwd, servers, resume)
            if preset.mode:
                await session.select_mode(link, state, preset.mode)
            if model:
                await session.select_model(link, state, model)
                self._label += f"/{model}"
        self._spent = None if resume else 0.0
        await strand.record(HarnessConnected(HarnessInfo(id, about.version, link.session_id or "")))

    async def converse(self) -> None:
        await close_interrupted_calls(self._strand, {})
        await with_callbacks(self._strand, self._turn)

    async def _turn(self) -> None:
        strand, link = self._strand, self._link
        if strand.history.done:  # a key whose process died after the last word
            return
        strand.run.begin_turn()
        turn = Turn(strand, self._files, self._label)
        stop: Stop = "error"
        try:
            blocks = [wire.block(part) for part in self._next_message()]
            ending = await link.prompt(blocks, turn.handle, strand.run.check)
            turn.count(ending)
            await link.settle(_QUIET if turn.has_reply and not self._preset.trails else _QUIET_IF_LIKELY, turn.handle)
            if not strand.latest.on_finish:  # nothing more will be asked, so hear out what it says on leaving
                await self._hang_up()
                await link.settle(0, turn.handle)
            stop = "end"
            if ending.stop_reason != "end_turn":
                stop, type, advice = _BAD_ENDINGS.get(ending.stop_reason, _BAD_ENDINGS[None])
                raise FlueError(type, f"{link.name} ended its turn as {ending.stop_reason!r}; {advice}")
        finally:
            before, self._spent = self._spent, turn.session_cost
            cost = None if before is None or not self._spent else self._spent - before
            await uninterrupted(turn.close(stop, cost))
            if turn.ran_commands:
                await self._files.report_scan()

    def _next_message(self) -> list[Text | Image]:
        strand = self._strand
        if self._prompted:  # a finish callback has more to say
            last = strand.history.messages[-1]
            assert isinstance(last, UserMessage)
            return list(last.parts)
        self._prompted, delivery = True, strand.inputs.delivery
        text = "\n\n".join((*strand.latest.instructions, delivery.text))
        return [Text(text), *(attachment.part() for attachment in delivery.attachments)]

"""An ACP harness in place of the model loop: start it, open its session, then send a prompt for each message."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing

from flue._util.concurrency import uninterrupted
from flue.acp.client import protocol
from flue.acp.client.artifacts import Artifacts
from flue.acp.client.connection import AcpConnection
from flue.acp.client.files import Files
from flue.acp.client.handshake import open_session
from flue.acp.client.launch import Launch, plan_launch, start
from flue.acp.client.turn import Turn
from flue.acp.client.usage import UsageMeter
from flue.errors import ErrorType, FlueError
from flue.events import HarnessConnected
from flue.messages import Stop, Text, UserMessage, UserPart
from flue.runtime import callbacks
from flue.runtime.middleware.limits import count_turn
from flue.runtime.outcome import require_evidence
from flue.runtime.recovery import finish_open_calls
from flue.runtime.run import AgentRun, Driver

# How long to wait for more text after a turn has ended. Every run pays the first, so it is short.
_QUIET_SECONDS = 0.05
_QUIET_SECONDS_IF_TEXT_IS_LIKELY = 1.0

_FAILED_STOP_REASONS: dict[str | None, tuple[Stop, ErrorType, str]] = {
    "max_tokens": ("length", "output_truncated", "ask for less at a time"),
    "refusal": ("refusal", "refused", "rephrase the task"),
    "max_turn_requests": ("error", "limit_exceeded", "resume the session to go on"),
    None: ("error", "harness_failed", "resume the session, or try again"),
}


@asynccontextmanager
async def open_harness(agent_run: AgentRun) -> AsyncIterator[Driver]:
    """Start the agent's harness."""
    agent_run.can_wait = False  # an open call lives in the harness, which ends with this process
    launch = plan_launch(agent_run)
    async with AsyncExitStack() as process:
        peer = await start(launch, agent_run, process)
        with closing(AcpConnection(peer, launch.preset.name)) as connection:
            harness = _Harness(agent_run, connection, launch, end_process=process.aclose)
            yield Driver(launch.label, lambda _: harness.drive())


class _Harness:
    def __init__(
        self, agent_run: AgentRun, connection: AcpConnection, launch: Launch, end_process: Callable[[], Awaitable[None]]
    ) -> None:
        self._agent_run = agent_run
        self._connection = connection
        self._launch = launch
        self._end_process = end_process
        self._files = Files(agent_run, launch.cwd)
        self._artifacts = Artifacts(agent_run, launch.cwd)
        self._usage = UsageMeter(is_new_session=launch.resume is None)
        self._has_prompted = False

    async def drive(self) -> None:
        agent_run = self._agent_run
        await agent_run.record(HarnessConnected(await open_session(self._connection, self._launch, agent_run)))
        await finish_open_calls(agent_run)
        await self._artifacts.wait_for_listing(briefly=True)
        await callbacks.on_start(agent_run)
        finish_callbacks = callbacks.FinishCallbacks(agent_run)
        while True:
            if not agent_run.history.done:  # else an earlier process died just after the harness had finished
                await self._run_turn()
            require_evidence(agent_run.history.progress)
            if not await finish_callbacks.send_back():
                return

    async def _run_turn(self) -> None:
        agent_run = self._agent_run
        count_turn(agent_run)
        turn = Turn(agent_run, self._launch.label, self._files, self._artifacts, self._usage)
        stop: Stop = "error"
        try:
            blocks = [protocol.content_block(part) for part in self._next_message()]
            result = await self._connection.prompt(blocks, turn.handle, agent_run.run.raise_if_failed)
            self._usage.count_result(result)
            await self._collect_late_text(turn)
            stop = "end"
            if result.stop_reason != "end_turn":
                stop, type, advice = _FAILED_STOP_REASONS.get(result.stop_reason, _FAILED_STOP_REASONS[None])
                raise FlueError(type, f"{self._connection.name} ended its turn as {result.stop_reason!r}; {advice}")
        finally:
            await uninterrupted(turn.close(stop))
            if turn.wrote_unnamed_files:
                await self._artifacts.find_changes()

    async def _collect_late_text(self, turn: Turn) -> None:
        is_likely = self._launch.preset.sends_late_text or not turn.reply
        quiet_seconds = _QUIET_SECONDS_IF_TEXT_IS_LIKELY if is_likely else _QUIET_SECONDS
        await self._connection.drain(turn.handle, quiet_seconds=quiet_seconds)
        if not self._agent_run.spec.on_finish:  # no prompt will follow, so take what the harness writes as it exits
            await self._end_process()
            await self._connection.drain(turn.handle)

    def _next_message(self) -> list[UserPart]:
        agent_run = self._agent_run
        if self._has_prompted:  # a finish callback has sent the harness back
            last = agent_run.history.messages[-1]
            assert isinstance(last, UserMessage)
            return list(last.parts)
        self._has_prompted = True
        delivery = agent_run.inputs.delivery
        text = "\n\n".join((*agent_run.spec.instructions, *agent_run.spec.status_texts, delivery.text))
        return [Text(text), *(attachment.part() for attachment in delivery.attachments)]

"""One prompt's worth of a harness's messages, told as the events that the model loop would make."""

import time
from typing import Any

from msgspec import ValidationError, convert

from flue._util.text import fix_surrogates
from flue.acp.client import wire
from flue.acp.client.artifacts import Artifacts
from flue.acp.client.calls import EDITING, HarnessCall
from flue.acp.client.files import Files
from flue.acp.client.sdk import RequestError
from flue.acp.client.usage import Meter
from flue.envelope import Denial
from flue.events import Answered, Logged, Planned, PlanStep, ToolFinished, ToolStarted
from flue.interfaces.draft import Draft
from flue.messages import AssistantMessage, Stop, Text, Tokens, ToolCall, ToolResult
from flue.runtime.middleware.approval import Denied, approve
from flue.runtime.middleware.limits import count_turn
from flue.runtime.recovery import INTERRUPTED
from flue.runtime.run import AgentRun
from flue.runtime.tool_call import result_text

_COUNTED_LATER = Tokens(cost=0.0)


class Turn:
    def __init__(self, agent_run: AgentRun, model: str, files: Files, artifacts: Artifacts, meter: Meter) -> None:
        self._agent_run, self._model, self._files, self._artifacts, self._meter = (
            agent_run,
            model,
            files,
            artifacts,
            meter,
        )
        self._draft, self._since = Draft(agent_run.emit), time.monotonic()
        self._calls: dict[str, HarnessCall] = {}
        self._announced: list[HarnessCall] = []
        self._open: list[HarnessCall] = []
        self._between_model_calls = False
        self._last_words = ""
        """The latest text, while only thinking has followed it."""
        self.wrote_unnamed_files = False

    @property
    def reply(self) -> str:
        """The text since the last call."""
        text = AssistantMessage(self._draft.parts()).text
        return text if text.strip() else ""

    async def handle(self, method: str, params: Any) -> Any:
        match method:
            case wire.PERMISSION:
                return await self._permit(convert(params, wire.PermissionRequest))
            case wire.READ:
                return {"content": await self._read(convert(params, wire.ReadRequest))}
            case wire.WRITE:
                await self._write(convert(params, wire.WriteRequest))
                return {}
        try:
            await self._update(params if isinstance(params, dict) else {})
        except ValidationError as error:
            self._agent_run.emit(Logged(f"skipped an update from the harness that is not ACP: {error}"))
        return None

    async def close(self, stop: Stop) -> None:
        self._between_model_calls = False
        await self._start_announced()
        for call in list(self._open):
            await self._finish(call, INTERRUPTED, failed=True, interrupted=True)
        repeat = stop == "end" and self._last_words and not self.reply
        await self._answer((Text(self._last_words),) if repeat else (), stop, self._meter.end_turn())

    async def _update(self, update: dict[str, Any]) -> None:
        match kind := update.get("sessionUpdate"):
            case "agent_message_chunk" | "agent_thought_chunk":
                chunk = convert(update, wire.Chunk)
                self._meter.count_chunk(chunk)
                if chunk.content.text:
                    await self._start_announced()
                    self._model_spoke()
                    add = self._draft.text if kind == "agent_message_chunk" else self._draft.reasoning
                    add(chunk.content.text)
            case "tool_call" | "tool_call_update":
                await self._progress(convert(update, wire.CallUpdate), announced=kind == "tool_call")
            case "plan":
                steps = [
                    PlanStep(fix_surrogates(entry.content), entry.status)
                    for entry in convert(update, wire.Plan).entries
                ]
                self._draft.show()
                await self._agent_run.record(Planned(steps))
            case "usage_update":
                self._meter.count_cost(convert(update, wire.UsageUpdate))

    async def _progress(self, update: wire.CallUpdate, *, announced: bool) -> None:
        ended = update.status in ("completed", "failed")
        call = await self._track(update, afresh=announced and not ended)
        if call.finished:
            return
        # Some announce a call before its arguments are known.
        if ended or call.state.raw_input or call.state.status == "in_progress":
            await self._start(call)
        if update.status == "completed":
            kind = call.state.kind
            if (
                not call.granted
                and kind in ("execute", *EDITING)
                and any(policy.mode in ("ask", "deny") for policy in self._agent_run.policies)
            ):
                self._agent_run.emit(Logged(f"the harness ran {call.name} without asking, which flue cannot prevent"))
            if kind in EDITING:
                await self._artifacts.report(call.paths)
        if ended:
            await self._finish(call, call.output, failed=update.status == "failed")

    async def _permit(self, request: wire.PermissionRequest) -> dict[str, Any]:
        call, once = await self._track(request.tool_call, afresh=True), request.option("allow_once")
        if await self._granted(call, None if once else "the harness offered no way to allow it just once"):
            return wire.permission_answer(once)
        return wire.permission_answer(request.option("reject_once", "reject_always"))

    async def _read(self, request: wire.ReadRequest) -> str:
        """It needs no approval, and is told of only if a tool rule forbids it."""
        if reason := await self._refusal(ToolCall("", "read", "{}"), read_only=True):
            update = wire.CallUpdate("read", "read", kind="read", raw_input={"path": request.path})
            await self._granted(await self._track(update, afresh=True), reason)
            raise RequestError(wire.FAILED, "reading this file was denied")
        return await self._files.read(request)

    async def _write(self, request: wire.WriteRequest) -> None:
        """A write belongs to a call that was granted, or else needs approval of its own."""
        self._files.check_write(request)
        granted = (call for call in self._calls.values() if call.granted and call.may_write)
        if any(call in self._open or request.path in call.paths for call in granted):
            await self._files.write(request)
        else:
            await self._write_as_a_call(request)
        await self._artifacts.report([request.path])

    async def _write_as_a_call(self, request: wire.WriteRequest) -> None:
        arguments, locations = {"path": request.path, "content": request.content}, [wire.Content(path=request.path)]
        update = wire.CallUpdate("write", "write", kind="edit", locations=locations, raw_input=arguments)
        call = await self._track(update, afresh=True)
        if not await self._granted(call):
            raise RequestError(wire.FAILED, "writing this file was denied")
        call.granted = False  # the next write is asked about again
        try:
            await self._files.write(request)
        except RequestError as error:
            await self._finish(call, str(error), failed=True)
            raise
        await self._finish(call, f"wrote {request.path}", failed=False)

    async def _granted(self, call: HarnessCall, obstacle: str | None = None) -> bool:
        # What a harness sees fit to ask about needs approval even if it only reads, such as a file of secrets.
        await self._start(call)
        reason = obstacle or await self._refusal(call.as_judged_by(self._agent_run.policies), read_only=False)
        call.granted, call.since = not reason, time.monotonic()
        if reason:
            denial = Denial(call.name, call.arguments, reason)
            await self._finish(call, f"This call was denied: {reason}.", failed=True, denial=denial)
        return call.granted

    async def _refusal(self, call: ToolCall, *, read_only: bool) -> str | None:
        try:
            await approve(self._agent_run, call, read_only=read_only)
        except Denied as denied:
            return denied.denial.reason
        return None

    async def _track(self, update: wire.CallUpdate, *, afresh: bool) -> HarnessCall:
        """The call that the update is about. `afresh` lets a new call have the id of a finished one."""
        call = self._calls.get(update.tool_call_id)
        if call is None or (afresh and call.finished):
            id = self._agent_run.run.conversation.unique_id(fix_surrogates(update.tool_call_id))
            call = self._calls[update.tool_call_id] = HarnessCall(id, update)
            self._announced.append(call)
        call.update(update)
        if call.may_write_unnamed_files:
            await self._artifacts.look_before()
        return call

    async def _start_announced(self) -> None:
        """Before any later text, which would otherwise run on from the text before the call."""
        while self._announced:
            await self._start(self._announced[0])

    async def _start(self, call: HarnessCall) -> None:
        if call.started:
            return
        self._model_spoke()
        call.started, call.since = call.as_call(), time.monotonic()
        self._announced.remove(call)
        self._open.append(call)
        self._last_words = (self.reply or self._last_words) if call.only_thinks else ""
        await self._answer((call.started,), "end", _COUNTED_LATER)
        self._agent_run.emit(ToolStarted(call.started))

    async def _finish(
        self, call: HarnessCall, text: str, *, failed: bool, denial: Denial | None = None, interrupted: bool = False
    ) -> None:
        assert call.started
        call.finished = True
        self._open.remove(call)
        if failed:  # the harness may have stopped short because of that
            self._last_words = ""
        self._between_model_calls, self._since = not (self._open or self._announced), time.monotonic()
        self.wrote_unnamed_files |= call.may_write_unnamed_files and not denial
        result = ToolResult(call.id, call.started.name, result_text(text)[0], failed)
        self._draft.show()
        await self._agent_run.record(
            ToolFinished(
                result,
                self._since - call.since,
                None,
                denial,
                interrupted,
                read_only=not call.may_write or call.only_thinks,
            )
        )

    def _model_spoke(self) -> None:
        """ACP does not tell of model calls, but whatever follows the last result must come from a new one."""
        if self._between_model_calls:
            self._between_model_calls = False
            count_turn(self._agent_run)

    async def _answer(self, parts: tuple[Text | ToolCall, ...], stop: Stop, tokens: Tokens) -> None:
        draft, self._draft = self._draft, Draft(self._agent_run.emit)
        draft.show()
        message = AssistantMessage((*draft.parts(), *parts), self._model)
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        await self._agent_run.record(Answered(message, stop, tokens, seconds))

"""One turn of a harness: its messages, translated into the events that the model loop would make."""

import time
from typing import Any

from msgspec import ValidationError, convert

from flue._util.text import fix_surrogates
from flue.acp.client import protocol
from flue.acp.client.artifacts import Artifacts
from flue.acp.client.calls import EDITING_KINDS, HarnessCall
from flue.acp.client.files import Files
from flue.acp.client.protocol import RequestError
from flue.acp.client.usage import UsageMeter
from flue.envelope import Denial
from flue.events import Answered, Logged, Planned, PlanStep, ToolFinished, ToolStarted
from flue.interfaces.draft import Draft
from flue.messages import AssistantMessage, Stop, Text, Tokens, ToolCall, ToolResult
from flue.runtime.middleware.approval import Denied, approve
from flue.runtime.middleware.limits import count_turn
from flue.runtime.recovery import INTERRUPTED
from flue.runtime.run import AgentRun
from flue.runtime.tool_call import result_text

_COUNTED_LATER = Tokens(cost=0.0)  # a harness reports usage for the whole turn, at its end


class Turn:
    def __init__(self, agent_run: AgentRun, model: str, files: Files, artifacts: Artifacts, usage: UsageMeter) -> None:
        self._agent_run = agent_run
        self._model = model
        self._files = files
        self._artifacts = artifacts
        self._usage = usage
        self._draft = Draft(agent_run.emit)
        self._answer_started_at = time.monotonic()
        self._calls: dict[str, HarnessCall] = {}
        """By the harness's own ids."""
        self._announced: list[HarnessCall] = []
        """The calls that are not in the log yet, because their arguments may still come."""
        self._open: list[HarnessCall] = []
        self._between_model_calls = False
        self._text_before_thinking = ""
        """The latest text, if only calls that think have followed it. It is the reply unless more text comes."""
        self.wrote_unnamed_files = False

    @property
    def reply(self) -> str:
        """The text since the last call."""
        text = AssistantMessage(self._draft.parts()).text
        return text if text.strip() else ""

    async def handle(self, method: str, params: Any) -> Any:
        match method:
            case protocol.PERMISSION:
                return await self._answer_permission_request(convert(params, protocol.PermissionRequest))
            case protocol.READ:
                return {"content": await self._read(convert(params, protocol.ReadRequest))}
            case protocol.WRITE:
                await self._write(convert(params, protocol.WriteRequest))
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
        repeats_text = stop == "end" and self._text_before_thinking and not self.reply
        parts = (Text(self._text_before_thinking),) if repeats_text else ()
        await self._record_answer(parts, stop, self._usage.end_turn())

    async def _update(self, update: dict[str, Any]) -> None:
        match kind := update.get("sessionUpdate"):
            case "agent_message_chunk" | "agent_thought_chunk":
                chunk = convert(update, protocol.Chunk)
                self._usage.count_chunk(chunk)
                if chunk.content.text:
                    await self._start_announced()
                    self._count_model_call()
                    add = self._draft.text if kind == "agent_message_chunk" else self._draft.reasoning
                    add(chunk.content.text)
            case "tool_call" | "tool_call_update":
                await self._update_call(convert(update, protocol.CallUpdate), announced=kind == "tool_call")
            case "plan":
                entries = convert(update, protocol.Plan).entries
                steps = [PlanStep(fix_surrogates(entry.content), entry.status) for entry in entries]
                self._draft.show()
                await self._agent_run.record(Planned(steps))
            case "usage_update":
                self._usage.count_cost(convert(update, protocol.UsageUpdate))

    async def _update_call(self, update: protocol.CallUpdate, *, announced: bool) -> None:
        ended = update.status in ("completed", "failed")
        call = await self._track(update, may_be_new=announced and not ended)
        if call.finished:
            return
        if ended or call.has_arguments:
            await self._start(call)
        if update.status == "completed":
            self._warn_if_unasked(call)
            if call.state.kind in EDITING_KINDS:
                await self._artifacts.report(call.paths)
        if ended:
            await self._finish(call, call.output, failed=update.status == "failed")

    def _warn_if_unasked(self, call: HarnessCall) -> None:
        needed_approval = any(policy.mode in ("ask", "deny") for policy in self._agent_run.policies)
        if needed_approval and not call.granted and call.state.kind in ("execute", *EDITING_KINDS):
            self._agent_run.emit(Logged(f"the harness ran {call.name} without asking, which flue cannot prevent"))

    async def _answer_permission_request(self, request: protocol.PermissionRequest) -> dict[str, Any]:
        call = await self._track(request.tool_call, may_be_new=True)
        once = request.option("allow_once")
        if await self._approve(call, None if once else "the harness offered no way to allow it just once"):
            return protocol.permission_result(once)
        return protocol.permission_result(request.option("reject_once", "reject_always"))

    async def _read(self, request: protocol.ReadRequest) -> str:
        """A read needs no approval. It is recorded as a call only if a tool rule forbids it."""
        if reason := await self._denial_reason(ToolCall("", "read", "{}"), read_only=True):
            update = protocol.CallUpdate("read", "read", kind="read", raw_input={"path": request.path})
            await self._approve(await self._track(update, may_be_new=True), reason)
            raise RequestError("reading this file was denied")
        return await self._files.read(request)

    async def _write(self, request: protocol.WriteRequest) -> None:
        """A write belongs to a call that was granted, or else needs approval of its own."""
        self._files.check_write(request)
        granted = (call for call in self._calls.values() if call.granted and call.may_write)
        if any(call in self._open or request.path in call.paths for call in granted):
            await self._files.write(request)
        else:
            await self._write_as_a_call(request)
        await self._artifacts.report([request.path])

    async def _write_as_a_call(self, request: protocol.WriteRequest) -> None:
        arguments = {"path": request.path, "content": request.content}
        locations = [protocol.Content(path=request.path)]
        update = protocol.CallUpdate("write", "write", kind="edit", locations=locations, raw_input=arguments)
        call = await self._track(update, may_be_new=True)
        if not await self._approve(call):
            raise RequestError("writing this file was denied")
        call.granted = False  # the next write is asked about again
        try:
            await self._files.write(request)
        except RequestError as error:
            await self._finish(call, str(error), failed=True)
            raise
        await self._finish(call, f"wrote {request.path}", failed=False)

    async def _approve(self, call: HarnessCall, forced_denial: str | None = None) -> bool:
        # A call that a harness asks about needs approval even if it only reads, because it may be reading secrets.
        await self._start(call)
        judged = call.as_call_for(self._agent_run.policies)
        reason = forced_denial or await self._denial_reason(judged, read_only=False)
        call.granted = not reason
        call.started_at = time.monotonic()
        if reason:
            denial = Denial(call.name, call.arguments, reason)
            await self._finish(call, f"This call was denied: {reason}.", failed=True, denial=denial)
        return call.granted

    async def _denial_reason(self, call: ToolCall, *, read_only: bool) -> str | None:
        try:
            await approve(self._agent_run, call, read_only=read_only)
        except Denied as denied:
            return denied.denial.reason
        return None

    async def _track(self, update: protocol.CallUpdate, *, may_be_new: bool) -> HarnessCall:
        """The call that the update is about. With `may_be_new`, the id of a finished call starts another."""
        call = self._calls.get(update.tool_call_id)
        if call is None or (may_be_new and call.finished):
            id = self._agent_run.run.conversation.unique_id(fix_surrogates(update.tool_call_id))
            call = HarnessCall(id, update)
            self._calls[update.tool_call_id] = call
            self._announced.append(call)
        call.update(update)
        if call.may_write_unnamed_files:
            await self._artifacts.wait_for_listing()
        return call

    async def _start_announced(self) -> None:
        """Record the calls that still wait for their arguments, so that later text comes after them."""
        while self._announced:
            await self._start(self._announced[0])

    async def _start(self, call: HarnessCall) -> None:
        if call.recorded:
            return
        self._count_model_call()
        call.recorded = call.as_call()
        call.started_at = time.monotonic()
        self._announced.remove(call)
        self._open.append(call)
        self._text_before_thinking = (self.reply or self._text_before_thinking) if call.only_thinks else ""
        await self._record_answer((call.recorded,), "end", _COUNTED_LATER)
        self._agent_run.emit(ToolStarted(call.recorded))

    async def _finish(
        self, call: HarnessCall, text: str, *, failed: bool, denial: Denial | None = None, interrupted: bool = False
    ) -> None:
        assert call.recorded
        call.finished = True
        self._open.remove(call)
        if failed:  # the harness may have stopped short because of that
            self._text_before_thinking = ""
        self._between_model_calls = not (self._open or self._announced)
        self._answer_started_at = time.monotonic()
        self.wrote_unnamed_files |= call.may_write_unnamed_files and not denial
        shown, whole = result_text(text)
        finished = ToolFinished(
            ToolResult(call.id, call.recorded.name, shown, failed),
            seconds=time.monotonic() - call.started_at,
            denial=denial,
            interrupted=interrupted,
            read_only=call.is_read_only,
            whole=whole,
        )
        self._draft.show()
        await self._agent_run.record(finished)

    def _count_model_call(self) -> None:
        """ACP does not report model calls, but output that follows the last result must come from a new call."""
        if self._between_model_calls:
            self._between_model_calls = False
            count_turn(self._agent_run)

    async def _record_answer(self, parts: tuple[Text | ToolCall, ...], stop: Stop, tokens: Tokens) -> None:
        draft = self._draft
        self._draft = Draft(self._agent_run.emit)
        draft.show()
        message = AssistantMessage((*draft.parts(), *parts), self._model)
        seconds = time.monotonic() - self._answer_started_at
        self._answer_started_at = time.monotonic()
        await self._agent_run.record(Answered(message, stop, tokens, seconds))

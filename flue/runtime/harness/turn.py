"""One prompt's worth of a harness's messages, told as the events that the model loop would make."""

import time
from contextlib import suppress
from typing import Any

from msgspec import ValidationError, convert
from msgspec.structs import replace

from flue.bridges.acp import wire
from flue.bridges.acp.link import PERMISSION, READ, UPDATE
from flue.bridges.acp.sdk import RequestError
from flue.envelope import Denial
from flue.events import Answered, Logged, Planned, PlanStep, ToolFinished, ToolStarted
from flue.messages import AssistantMessage, Stop, Text, Tokens, ToolCall, ToolResult
from flue.models.draft import Draft
from flue.runtime.calls import INTERRUPTED, result_text
from flue.runtime.harness.calls import CHANGING, HarnessCall
from flue.runtime.harness.files import FAILED, HarnessFiles
from flue.runtime.run import Strand
from flue.text import mend

_COUNTED_LATER = Tokens(cost=0.0)


class Turn:
    def __init__(self, strand: Strand, files: HarnessFiles, model: str) -> None:
        self._strand, self._files, self._model = strand, files, model
        self._draft, self._since = Draft(strand.emit), time.monotonic()
        self._calls: dict[str, HarnessCall] = {}
        self._announced: list[HarnessCall] = []
        self._open: list[HarnessCall] = []
        self._between_model_calls = False
        self._usage: list[Tokens] = []
        self.session_cost: float | None = None
        self.ran_commands = False

    @property
    def has_reply(self) -> bool:
        return any(isinstance(part, Text) and part.text.strip() for part in self._draft.parts())

    async def handle(self, method: str, params: Any) -> Any:
        if method == UPDATE:
            try:
                return await self._update(params if isinstance(params, dict) else {})
            except ValidationError as error:
                return self._strand.emit(Logged(f"skipped an update from the harness that is not ACP: {error}"))
        if method == PERMISSION:
            return await self._permit(convert(params, wire.PermissionRequest))
        request = convert(params, wire.FileRequest)
        return await (self._files.read(request) if method == READ else self._write(request))

    def count(self, ending: wire.Ending) -> None:
        """The ending's usage stands for the whole turn, in place of what came with the chunks."""
        if reported := _usage_in({"usage": ending.usage}) or _usage_in(ending.meta):
            self._usage = reported

    async def close(self, stop: Stop, cost: float | None) -> None:
        self._between_model_calls = False
        await self._start_announced()
        for call in list(self._open):
            await self._finish(call, INTERRUPTED, failed=True, interrupted=True)
        counts = zip(*((used.input, used.output, used.cached, used.cache_written) for used in self._usage), strict=True)
        await self._answer((), stop, replace(Tokens(*map(sum, counts)), cost=cost))

    async def _update(self, update: dict[str, Any]) -> None:
        match kind := update.get("sessionUpdate"):
            case "agent_message_chunk" | "agent_thought_chunk":
                chunk = convert(update, wire.Chunk)
                self._usage += _usage_in(chunk.meta)
                if chunk.content.text:
                    await self._start_announced()
                    self._model_spoke()
                    (self._draft.text if kind == "agent_message_chunk" else self._draft.reasoning)(chunk.content.text)
            case "tool_call" | "tool_call_update":
                await self._progress(convert(update, wire.CallUpdate), announced=kind == "tool_call")
            case "plan":
                steps = [PlanStep(mend(entry.content), entry.status) for entry in convert(update, wire.Plan).entries]
                self._draft.show()
                await self._strand.record(Planned(steps))
            case "usage_update":
                if (cost := convert(update, wire.UsageUpdate).cost) and cost.currency == "USD":
                    self.session_cost = cost.amount

    async def _progress(self, update: wire.CallUpdate, *, announced: bool) -> None:
        ended = update.status in ("completed", "failed")
        if (call := self._track(update, afresh=announced and not ended)).finished:
            return
        # Some announce a call before its arguments are known.
        if ended or call.state.raw_input or call.state.status == "in_progress":
            await self._start(call)
        if update.status == "completed":
            kind = call.state.kind
            if not call.granted and kind in ("execute", *CHANGING) and self._strand.run.setup.policy.mode != "allow":
                self._strand.emit(Logged(f"the harness ran {call.name} without asking, which flue cannot prevent"))
            if kind in CHANGING:
                await self._files.report(call.paths)
        if ended:
            await self._finish(call, call.output, failed=update.status == "failed")

    async def _permit(self, request: wire.PermissionRequest) -> dict[str, Any]:
        call, once = self._track(request.tool_call, afresh=True), request.option("allow_once")
        if await self._granted(call, None if once else "the harness offered no way to allow it just once"):
            return wire.permission_answer(once)
        return wire.permission_answer(request.option("reject_once", "reject_always"))

    async def _write(self, request: wire.FileRequest) -> dict[str, Any]:
        """A write belongs to a call that was granted, or else needs approval of its own."""
        self._files.check_write(request)
        if any(call.granted and (call in self._open or request.path in call.paths) for call in self._calls.values()):
            return await self._files.write(request)
        arguments = {"path": request.path, "content": request.content}
        call = self._track(wire.CallUpdate("write", "write", kind="edit", raw_input=arguments), afresh=True)
        if not await self._granted(call):
            raise RequestError(FAILED, "writing this file was denied")
        try:
            answer = await self._files.write(request)
        except RequestError as error:
            await self._finish(call, str(error), failed=True)
            raise
        await self._finish(call, f"wrote {request.path}", failed=False)
        return answer

    async def _granted(self, call: HarnessCall, obstacle: str | None = None) -> bool:
        # What a harness sees fit to ask about needs approval even if it only reads, such as a file of secrets.
        approval = self._strand.run.approval
        await self._start(call)
        reason = obstacle or await approval.refusal(call.as_judged_by(approval.policy), read_only=False)
        call.granted, call.since = not reason, time.monotonic()
        if reason:
            denial = Denial(call.name, call.arguments, reason)
            await self._finish(call, f"This call was denied: {reason}.", failed=True, denial=denial)
        return call.granted

    def _track(self, update: wire.CallUpdate, *, afresh: bool) -> HarnessCall:
        """The call that the update is about. `afresh` lets a new call have the id of a finished one."""
        call, taken = self._calls.get(update.tool_call_id), self._strand.run.journal.call_ids
        if call is None or (afresh and call.finished):
            id = mend(update.tool_call_id)
            while not id or id in taken:
                id += f"_{len(taken)}"
            taken.add(id)
            call = self._calls[update.tool_call_id] = HarnessCall(id, update)
            self._announced.append(call)
        call.update(update)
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
        await self._answer((call.started,), "end", _COUNTED_LATER)
        self._strand.emit(ToolStarted(call.started))

    async def _finish(
        self, call: HarnessCall, text: str, *, failed: bool, denial: Denial | None = None, interrupted: bool = False
    ) -> None:
        assert call.started
        call.finished = True
        self._open.remove(call)
        self._between_model_calls, self._since = not (self._open or self._announced), time.monotonic()
        self.ran_commands |= call.state.kind == "execute" and not denial
        result = ToolResult(call.id, call.started.name, result_text(self._strand, text), failed)
        self._draft.show()
        await self._strand.record(ToolFinished(result, self._since - call.since, None, denial, interrupted))

    def _model_spoke(self) -> None:
        """ACP does not tell of model calls, but whatever follows the last result must come from a new one."""
        if self._between_model_calls:
            self._between_model_calls = False
            self._strand.run.begin_turn()

    async def _answer(self, calls: tuple[ToolCall, ...], stop: Stop, tokens: Tokens) -> None:
        draft, self._draft = self._draft, Draft(self._strand.emit)
        draft.show()
        message = AssistantMessage((*draft.parts(), *calls), self._model)
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        await self._strand.record(Answered(message, stop, tokens, seconds))


def _usage_in(meta: Any) -> list[Tokens]:
    """`_meta` is each harness's own, so what is there may be anything."""
    with suppress(ValidationError):
        if meta and (usage := convert(meta, wire.Meta).usage) and (tokens := usage.tokens()) != Tokens():
            return [tokens]
    return []

"""Merges the fragments of a streamed turn into one message."""

import asyncio
from collections.abc import Hashable
from typing import Any

from flue._util.text import fix_surrogates
from flue.events import Listener, Logged, ReasoningDelta, TextDelta, ToolCallDelta
from flue.messages import AssistantPart, ProviderBlock, Reasoning, Stop, Text, Tokens, ToolCall


class Block:
    """A part of the turn while it grows. A provider may set `vendor` to whatever must be replayed with the part."""

    __slots__ = ("id", "index", "kind", "name", "pieces", "vendor")

    def __init__(self, kind: type[AssistantPart], index: int = 0) -> None:
        self.kind = kind
        self.pieces: list[str] = []
        self.vendor: dict[str, Any] | None = None
        # Only a tool call has these three.
        self.index = index
        self.id = ""
        self.name = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def part(self) -> AssistantPart:
        text = fix_surrogates(self.text)
        if issubclass(self.kind, ToolCall):
            return ToolCall(fix_surrogates(self.id), fix_surrogates(self.name), text, self.vendor)
        return self.kind(text, self.vendor)


class Draft:
    """The turn that a model is writing.

    Fragments with the same `slot` join one block. A fragment without a slot joins the last block, if that block is of
    the same kind and has no vendor data.
    """

    def __init__(self, listener: Listener | None = None) -> None:
        self.blocks: list[Block] = []
        self.stop: Stop = "end"
        self.tokens = Tokens()
        self._slots: dict[Hashable, Block] = {}
        self._calls = 0
        self._listener = listener
        self._unshown: list[str] = []
        self._unshown_block: Block | None = None

    def text(self, piece: str, slot: Hashable = None) -> Block:
        return self._write(Text, piece, slot)

    def reasoning(self, piece: str, slot: Hashable = None) -> Block:
        return self._write(Reasoning, piece, slot)

    def call(self, slot: Hashable, id: str | None = None, name: str | None = None, arguments: str = "") -> Block:
        """A new id starts a new call; a fragment without one continues its slot, or else the last call."""
        current = self._slots.get((ToolCall, slot))
        if id:
            block = self._slots.get((ToolCall, slot, id)) or (current if current and not current.id else None)
        elif not name:
            block = current or self._slots.get((ToolCall, None))
        else:
            block = None if current is None or _is_another(current, name) else current
        if block is None:
            block = Block(ToolCall, self._calls)
            self._calls += 1
            self.blocks.append(block)
        block.id = id or block.id
        block.name = block.name or name or ""
        self._append(block, arguments)
        self._slots[ToolCall, slot] = self._slots[ToolCall, None] = self._slots[ToolCall, slot, block.id] = block
        return block

    def provider_block(self, summary: str, vendor: dict[str, Any]) -> None:
        """Add a finished call or result of a tool that the provider runs. `summary` is one line for people."""
        block = Block(ProviderBlock)
        block.pieces.append(summary)
        block.vendor = vendor
        self.blocks.append(block)
        if self._listener and summary:
            self.show()
            self._listener(Logged(fix_surrogates(summary)))

    def parts(self) -> tuple[AssistantPart, ...]:
        return tuple(block.part() for block in self.blocks)

    def show(self) -> None:
        """Pass on what has come since the last time: one delta per network read, however many fragments it held."""
        block = self._unshown_block
        if not (self._listener and self._unshown and block):
            return
        text = fix_surrogates("".join(self._unshown))
        self._unshown = []
        if block.kind is ToolCall:
            self._listener(ToolCallDelta(block.index, fix_surrogates(block.name), text))
        else:
            self._listener(TextDelta(text) if block.kind is Text else ReasoningDelta(text))

    def _write(self, kind: type[Text | Reasoning], piece: str, slot: Hashable) -> Block:
        if slot is not None:
            block = self._slots.get((kind, slot))
        else:
            last = self.blocks[-1] if self.blocks else None
            block = last if last and last.kind is kind and last.vendor is None else None
        if block is None:
            block = self._slots[kind, slot] = Block(kind)
            self.blocks.append(block)
        self._append(block, piece)
        return block

    def _append(self, block: Block, piece: str) -> None:
        block.pieces.append(piece)
        if not (piece and self._listener):
            return
        if block is not self._unshown_block:
            self.show()
            self._unshown_block = block
        if not self._unshown:
            asyncio.get_running_loop().call_soon(self.show)
        self._unshown.append(piece)


def _is_another(call: Block, name: str) -> bool:
    """Some servers repeat a call's name in each fragment; others send whole calls with neither id nor index."""
    if call.name != name:
        return bool(call.name)
    if call.id or not call.pieces[-1].rstrip().endswith("}"):
        return False
    try:
        ToolCall("", name, call.text).parse()
    except ValueError:
        return False
    return True

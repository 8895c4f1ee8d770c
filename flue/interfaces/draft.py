"""Merges the fragments of a streamed turn into one message."""

import asyncio
from collections.abc import Hashable
from typing import Any

from flue._util.text import fix_surrogates
from flue.events import Listener, ReasoningDelta, TextDelta
from flue.messages import Reasoning, Stop, Text, Tokens, ToolCall

Part = Text | Reasoning | ToolCall


class Block:
    """A part as it grows. A provider may set `vendor` to whatever must be replayed with it."""

    __slots__ = ("id", "kind", "name", "pieces", "vendor")

    def __init__(self, kind: type[Part], id: str = "") -> None:
        self.kind, self.id, self.name = kind, id, ""
        self.pieces: list[str] = []
        self.vendor: dict[str, Any] | None = None

    def part(self) -> Part:
        text = fix_surrogates("".join(self.pieces))
        if self.kind is ToolCall:
            return ToolCall(fix_surrogates(self.id), fix_surrogates(self.name), text, self.vendor)
        return Text(text, self.vendor) if self.kind is Text else Reasoning(text, self.vendor)


class Draft:
    """A turn in the making.

    Fragments with the same `slot` join. One without a slot joins the last block, if that is of its kind and unsigned.
    """

    def __init__(self, listener: Listener | None = None) -> None:
        self.blocks: list[Block] = []
        self.stop: Stop = "end"
        self.tokens = Tokens()
        self._slots: dict[Hashable, Block] = {}
        self._listener = listener
        self._unshown: list[str] = []
        self._unshown_kind: type[Part] = Text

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
            self.blocks.append(block := Block(ToolCall))
        block.id, block.name = id or block.id, block.name or name or ""
        block.pieces.append(arguments)
        self._slots[ToolCall, slot] = self._slots[ToolCall, None] = self._slots[ToolCall, slot, block.id] = block
        return block

    def parts(self) -> tuple[Part, ...]:
        return tuple(block.part() for block in self.blocks)

    def show(self) -> None:
        """Pass on what has come since the last time: one delta per network read, however many fragments it held."""
        if self._listener and self._unshown:
            text, self._unshown = fix_surrogates("".join(self._unshown)), []
            self._listener(TextDelta(text) if self._unshown_kind is Text else ReasoningDelta(text))

    def _write(self, kind: type[Part], piece: str, slot: Hashable) -> Block:
        if slot is not None:
            block = self._slots.get((kind, slot))
        else:
            last = self.blocks[-1] if self.blocks else None
            block = last if last and last.kind is kind and last.vendor is None else None
        if block is None:
            self.blocks.append(block := Block(kind))
            self._slots[kind, slot] = block
        block.pieces.append(piece)
        if piece and self._listener:
            if kind is not self._unshown_kind:
                self.show()
                self._unshown_kind = kind
            if not self._unshown:
                asyncio.get_running_loop().call_soon(self.show)
            self._unshown.append(piece)
        return block


def _is_another(call: Block, name: str) -> bool:
    """Some servers repeat a call's name in each fragment; others send whole calls with neither id nor index."""
    if call.name != name:
        return bool(call.name)
    if call.id or not call.pieces[-1].rstrip().endswith("}"):
        return False
    try:
        ToolCall("", name, "".join(call.pieces)).parse()
    except ValueError:
        return False
    return True

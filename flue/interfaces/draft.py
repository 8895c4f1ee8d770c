"""Merges the fragments of a streamed turn into one message."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Literal

from flue._util.text import fix_surrogates, from_json
from flue.events import Listener, Logged, ReasoningDelta, TextDelta, ToolCallDelta
from flue.messages import AssistantPart, ProviderBlock, Reasoning, Stop, Text, Tokens, ToolCall

_OPENING_TAG = "<think>"
_CLOSING_TAG = "</think>"

_Prose = type[Text | Reasoning]


class Block:
    """A part of the turn while it grows. A provider may set `vendor` to whatever must be replayed with the part."""

    __slots__ = ("id", "index", "kind", "may_be_repeat", "name", "pieces", "vendor")

    def __init__(self, kind: type[AssistantPart], index: int = 0) -> None:
        self.kind = kind
        self.pieces: list[str] = []
        self.vendor: dict[str, Any] | None = None
        # Only a tool call has the rest.
        self.index = index
        self.id = ""
        self.name = ""
        self.may_be_repeat = False
        """The server may only have repeated the previous call's name, so this is dropped unless arguments follow."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Draft:
    """The turn that a model is writing.

    Fragments with the same `slot` join one block. A fragment without a slot joins the last block, if that block is of
    the same kind and has no vendor data. A `<think>` block at the start of the text becomes reasoning.
    """

    def __init__(self, listener: Listener | None = None) -> None:
        self.blocks: list[Block] = []
        self.stop: Stop = "end"
        self.tokens = Tokens()
        self._slots: dict[Hashable, Block] = {}
        self._calls: list[Block] = []
        self._listener = listener
        self._shown_text = _ThinkSplitter()
        self._unshown: list[str] = []
        self._unshown_source: _Prose | Block = Text

    def text(self, piece: str, slot: Hashable = None) -> Block:
        if self._listener:
            for kind, shown in self._shown_text.feed(piece):
                self._queue(kind, shown)
        return self._write(Text, piece, slot)

    def reasoning(self, piece: str, slot: Hashable = None) -> Block:
        self._queue(Reasoning, piece)
        return self._write(Reasoning, piece, slot)

    def call(self, slot: Hashable, id: str | None = None, name: str | None = None, arguments: str = "") -> Block:
        """Add a tool call, or more of the JSON arguments of the call in `slot`."""
        previous = self._slots.get((ToolCall, slot))
        block = self._call_to_continue(slot, id, name, arguments)
        if block is None:
            block = Block(ToolCall, len(self._calls))
            block.may_be_repeat = previous is not None and previous.name == name
            self._calls.append(block)
            self.blocks.append(block)
        block.id = block.id or id or ""
        block.name = block.name or name or ""
        self._slots[ToolCall, slot] = block
        if id:
            self._slots[ToolCall, slot, id] = block
        if arguments:
            block.pieces.append(arguments)
            self._queue(block, arguments)
        return block

    def set_arguments(self, call: Block, arguments: str) -> None:
        """Replace the fragments of a call with its whole arguments."""
        if not call.pieces:
            self._queue(call, arguments)
        call.pieces = [arguments]

    def provider_block(self, summary: str, vendor: dict[str, Any] | None = None) -> None:
        """Add a finished call or result of a tool that the provider runs. `summary` is one line for people."""
        block = Block(ProviderBlock)
        block.pieces.append(summary)
        block.vendor = vendor
        self.blocks.append(block)
        self.notice(summary)

    def notice(self, text: str) -> None:
        """Show a line to the user. It is no part of the turn."""
        if self._listener:
            self.show()
            self._listener(Logged(fix_surrogates(text)))

    def begin_response(self) -> None:
        """The turn goes on in another response, which has slots and usage of its own."""
        self._slots.clear()
        self.tokens = Tokens()

    def has_unfinished_call(self) -> bool:
        return bool(self._calls) and not _is_object(_whole_arguments(self._calls[-1].pieces))

    def parts(self) -> tuple[AssistantPart, ...]:
        """The finished turn."""
        for kind, held_back in self._shown_text.flush():
            self._queue(kind, held_back)
        self.show()
        splitter = _ThinkSplitter()
        parts: list[AssistantPart] = []
        for block in self.blocks:
            text = fix_surrogates(block.text)
            if block.kind is Text:
                parts += _split_text(text, block.vendor, splitter)
            elif block.kind is Reasoning:
                parts.append(Reasoning(text, block.vendor))
            elif block.kind is ProviderBlock:
                parts.append(ProviderBlock(text, block.vendor))
            elif text.strip() or (block.name and not block.may_be_repeat):
                arguments = fix_surrogates(_whole_arguments(block.pieces))
                parts.append(ToolCall(fix_surrogates(block.id), fix_surrogates(block.name), arguments, block.vendor))
        return tuple(parts)

    def show(self) -> None:
        """Pass on what has come since the last time: one delta per network read, however many fragments it held."""
        if not (self._listener and self._unshown):
            return
        source = self._unshown_source
        text = fix_surrogates("".join(self._unshown))
        self._unshown = []
        if isinstance(source, Block):
            self._listener(ToolCallDelta(source.index, fix_surrogates(source.name), text))
        else:
            self._listener(TextDelta(text) if source is Text else ReasoningDelta(text))

    def _write(self, kind: _Prose, piece: str, slot: Hashable) -> Block:
        if slot is not None:
            block = self._slots.get((kind, slot))
        else:
            last = self.blocks[-1] if self.blocks else None
            block = last if last and last.kind is kind and last.vendor is None else None
        if block is None:
            block = self._slots[kind, slot] = Block(kind)
            self.blocks.append(block)
        block.pieces.append(piece)
        return block

    def _queue(self, source: _Prose | Block, piece: str) -> None:
        if not (piece and self._listener):
            return
        if source is not self._unshown_source:
            self.show()
            self._unshown_source = source
        if not self._unshown:
            asyncio.get_running_loop().call_soon(self.show)
        self._unshown.append(piece)

    def _call_to_continue(self, slot: Hashable, id: str | None, name: str | None, arguments: str) -> Block | None:
        """The call that a fragment belongs to, or None if it starts a new one.

        Servers leave out, repeat and change slots, ids and names, so none of them can be trusted alone. The rule is
        that a call goes on until its arguments are a whole JSON object.
        """
        known = self._slots.get((ToolCall, slot, id)) if id else None
        call = known or self._slots.get((ToolCall, slot))
        if call is None:  # a new slot starts a new call, unless it brings arguments for an earlier one
            if not arguments:
                return None
            same_id = next((call for call in reversed(self._calls) if id and call.id == id), None)
            call = same_id if name else same_id or next(reversed(self._calls), None)
        if call is None or (name and call.name and name != call.name):
            return None
        if call is known or not call.name or (not name and (arguments or not id)):
            return call
        if not _has_whole_arguments(call):
            return call
        is_repeat = not id and slot is not None and arguments in ("", call.text)
        return call if is_repeat else None


class _ThinkSplitter:
    """Splits streamed text into the reasoning inside a leading `<think>` block, and the reply."""

    def __init__(self) -> None:
        self._state: Literal["start", "thinking", "after", "reply"] = "start"
        self._leading_space: list[str] = []
        self._held = ""
        """Text that may turn out to be a tag."""

    def feed(self, piece: str) -> list[tuple[_Prose, str]]:
        if self._state == "reply":
            return [(Text, piece)]
        text = self._held + piece
        self._held = ""
        if self._state == "start":
            return self._start(text)
        return self._think(text) if self._state == "thinking" else self._after(text)

    def flush(self) -> list[tuple[_Prose, str]]:
        """Return what is held back, because no more text follows."""
        held = "".join(self._leading_space) + self._held
        self._leading_space = []
        self._held = ""
        return [(Reasoning if self._state == "thinking" else Text, held)]

    def _start(self, text: str) -> list[tuple[_Prose, str]]:
        rest = text.lstrip()
        if rest.startswith(_OPENING_TAG):
            self._state = "thinking"
            self._leading_space = []
            return self._think(rest.removeprefix(_OPENING_TAG))
        self._leading_space.append(text.removesuffix(rest))
        self._held = rest
        if _OPENING_TAG.startswith(rest):
            return []
        self._state = "reply"
        return self.flush()

    def _think(self, text: str) -> list[tuple[_Prose, str]]:
        thought, tag, rest = text.partition(_CLOSING_TAG)
        if tag:
            self._state = "after"
            return [(Reasoning, thought), *self._after(rest)]
        start = thought.rfind("<")
        if start >= 0 and _CLOSING_TAG.startswith(thought[start:]):
            self._held = thought[start:]
        return [(Reasoning, thought.removesuffix(self._held))]

    def _after(self, text: str) -> list[tuple[_Prose, str]]:
        if reply := text.lstrip():
            self._state = "reply"
        return [(Text, reply)]


def _split_text(text: str, vendor: dict[str, Any] | None, splitter: _ThinkSplitter) -> list[Text | Reasoning]:
    pieces = splitter.feed(text) + splitter.flush()
    thought = "".join(piece for kind, piece in pieces if kind is Reasoning).strip()
    reply = Text("".join(piece for kind, piece in pieces if kind is Text), vendor)
    return [Reasoning(thought), reply] if thought else [reply]


def _has_whole_arguments(call: Block) -> bool:
    # The first test spares parsing long arguments again for each of their fragments.
    last = next((piece for piece in reversed(call.pieces) if piece.strip()), "")
    return last.rstrip().endswith("}") and _is_object(_whole_arguments(call.pieces))


def _whole_arguments(pieces: list[str]) -> str:
    """The fragments joined, without what a server has sent twice. Arguments that stay broken are left as they are."""
    joined = "".join(pieces)
    if len(pieces) < 2 or _is_object(joined):
        return joined
    # Some servers send an empty object in place of "no arguments yet", or at the end.
    while pieces and pieces[0].strip() == "{}":
        pieces = pieces[1:]
    candidates = ["".join(pieces), "".join(pieces[:-1]) if pieces and pieces[-1].strip() == "{}" else ""]
    # Some send all the arguments so far in each fragment, or all of them again in the last.
    if pieces and (pieces[-1].startswith("".join(pieces[:-1])) or all(map(pieces[-1].startswith, pieces))):
        candidates.append(pieces[-1])
    # Some send the whole series of fragments twice.
    half = len(pieces) // 2
    if pieces[:half] == pieces[half:]:
        candidates.append("".join(pieces[:half]) or "{}")
    return next(filter(_is_object, candidates), joined)


def _is_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(from_json(text), dict)
    return False

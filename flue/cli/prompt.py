"""Asking the user on the terminal: for approval, or for what an MCP server wants to know."""

import asyncio
import os
import termios

from flue._util.concurrency import in_thread
from flue._util.text import printable
from flue.messages import ToolCall
from flue.runtime.policy import Answer

_ANSWERS: dict[str, Answer] = {"y": "once", "yes": "once", "a": "always", "n": "no", "no": "no", "": "no"}


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._one_question = asyncio.Lock()  # the runs of a batch share the terminal

    async def ask(self, question: str) -> str | None:
        async with self._one_question:
            return await in_thread(lambda: self._read_answer(f"? {printable(question)} "))

    async def ask_approval(self, call: ToolCall) -> Answer | None:
        # The call is shown in full: what is approved must be what was seen.
        arguments = "".join(f"  {name}: {value}".replace("\n", "\n    ") + "\n" for name, value in call.input.items())
        shown = "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in arguments)
        question = f"? Allow {printable(call.name)}? [y] once, [a] always in this run, [n] no: "
        async with self._one_question:
            line = await in_thread(lambda: self._read_answer(shown + question))
            while line is not None and line.lower() not in _ANSWERS:
                line = await in_thread(lambda: self._read_answer(question))
        return None if line is None else _ANSWERS[line.lower()]

    def _read_answer(self, prompt: str) -> str | None:
        try:
            with open(os.open(os.ttyname(self._descriptor), os.O_RDWR | os.O_NOCTTY), "r+b", buffering=0) as terminal:
                termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead answers nothing
                terminal.write(prompt.encode())
                line = terminal.readline()
        except (OSError, termios.error):
            return None
        return line.decode(errors="replace").strip() if line else None


def find_terminal() -> Terminal | None:
    """stdin may be a pipe while stderr is a terminal."""
    return next((Terminal(descriptor) for descriptor in (0, 2) if os.isatty(descriptor)), None)

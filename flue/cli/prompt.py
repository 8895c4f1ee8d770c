"""Asking for approval on the terminal."""

import asyncio
import os
import termios

from flue._util.concurrency import in_thread
from flue._util.text import printable
from flue.messages import ToolCall
from flue.runtime.approval import Answer, Asker

_ANSWERS: dict[str, Answer] = {"y": "once", "yes": "once", "a": "always", "n": "no", "no": "no", "": "no"}


def terminal_asker() -> Asker | None:
    """None if there is no terminal. stdin may be a pipe while stderr is one."""
    descriptor = next((descriptor for descriptor in (0, 2) if os.isatty(descriptor)), None)
    if descriptor is None:
        return None
    one_question = asyncio.Lock()  # the runs of a batch share the terminal

    async def ask(call: ToolCall) -> Answer | None:
        async with one_question:
            return await in_thread(lambda: _ask(descriptor, call))

    return ask


def _ask(descriptor: int, call: ToolCall) -> Answer | None:
    # In full: what is approved must be what was seen.
    arguments = "".join(f"  {name}: {value}".replace("\n", "\n    ") + "\n" for name, value in call.input.items())
    shown = "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in arguments)
    try:
        with open(os.open(os.ttyname(descriptor), os.O_RDWR | os.O_NOCTTY), "r+b", buffering=0) as terminal:
            termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead answers nothing
            terminal.write(shown.encode())
            while True:
                terminal.write(f"? Allow {printable(call.name)}? [y] once, [a] always in this run, [n] no: ".encode())
                if not (line := terminal.readline()):
                    return None
                if answer := _ANSWERS.get(line.decode(errors="replace").strip().lower()):
                    return answer
    except (OSError, termios.error):
        return None

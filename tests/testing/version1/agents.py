"""The agents of the recordings in this folder, which flue 0.1 made. Changing one makes its recording differ."""

import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from flue import (
    ToolError,
    agent,
    local,
    use_agent_finish,
    use_mcp_connection,
    use_model,
    use_result,
    use_sandbox,
    use_skill,
    use_subagent,
    use_tool,
)


@dataclass
class Report:
    total: int
    tags: list[str]


def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


def dump(lines: int) -> str:
    """Print the log."""
    return "".join(f"line {number:05} of the log\n" for number in range(lines))


def broken() -> None:
    """Always fails."""
    raise ToolError("Out of order.")


@agent
def plain() -> str:
    """Does sums."""
    for function in (add, dump, broken):
        use_tool(function)
    return "Do as you are asked."


@agent
def typed() -> str:
    use_result(Report)
    return plain()


_objections = ["Check it again."]


@agent
def checked() -> str:
    use_agent_finish(lambda: _objections.pop() if _objections else None)
    return plain()


@agent
def typed_and_checked() -> str:
    use_result(Report)
    return checked()


@agent
def small_window() -> str:
    use_model("openai-compatible/scripted", context_window=4000)
    return plain()


@agent
def lead() -> None:
    use_subagent(plain)


@agent
def in_workspace() -> None:
    use_sandbox(local())


@agent
def skilled() -> None:
    use_skill(Path(__file__).with_name("greeting"))


class Order(BaseModel):
    """An order."""

    size: Literal["small", "large"] = "small"
    due: date | None = None
    reports: list[Report] = []


def place(order: Order, report: Report | None = None, notes: dict[str, int] | None = None) -> Order:
    """Place an order.

    Args:
        order: What to order.
    """
    return order


@agent
def ordering() -> None:
    use_tool(place)
    use_result(list[Order])


@agent
def served() -> str:
    server = "from mcp.server import MCPServer; MCPServer('notes', instructions='Be kind.').run()"
    use_mcp_connection("notes", command=[sys.executable, "-c", server])
    return "Take notes."

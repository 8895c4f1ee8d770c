"""What `flue delegate` runs: an agent that is nothing but a harness."""

from collections.abc import Sequence
from pathlib import Path

from flue.acp.client.presets import preset_for
from flue.authoring.agent import Agent
from flue.authoring.hooks import use_harness
from flue.authoring.mcp_hook import use_mcp_connection
from flue.errors import FlueError


def delegate_agent(command: Sequence[str], workspace: Path, mcp_command: Sequence[str], mcp_name: str | None) -> Agent:
    """The agent is named after the preset or the program. `mcp_command` is empty if the harness gets no server."""
    name = preset_for(command[0]).name
    if not name.strip() or not name.isprintable():
        raise FlueError("usage_error", f"--harness takes a preset or a program, not {command[0]!r}; see `flue presets`")

    def delegate() -> None:
        use_harness(list(command), cwd=workspace)
        if mcp_command:
            use_mcp_connection(mcp_name or Path(mcp_command[0]).stem, command=list(mcp_command))

    return Agent(delegate, name)

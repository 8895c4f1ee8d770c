"""A workspace as one run has it: a started sandbox, its tools, and the context that it holds."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from flue._util.concurrency import uninterrupted
from flue._util.redaction import mask
from flue.authoring.tools import Tool
from flue.envelope import CallSummary
from flue.errors import FlueError, user_code_error
from flue.interfaces.sandbox import Sandbox
from flue.workspace.context.loading import Context, context_from_guide, load_context
from flue.workspace.sandboxes.custom import CustomSandbox
from flue.workspace.sandboxes.interface import ToolSandbox
from flue.workspace.sandboxes.local import Local
from flue.workspace.tools.toolbox import Toolbox

GUIDE = "AGENTS.md"


class Workspace:
    def __init__(self, sandbox: Sandbox, context: Context) -> None:
        self.sandbox = sandbox
        self.tool_sandbox = sandbox if isinstance(sandbox, ToolSandbox) else CustomSandbox(sandbox)
        self.context = context
        self.seen_files: dict[str, str] = {}
        """A digest of each file as an agent of the run last saw it, so that `write` overwrites nothing unseen."""
        place = f"# Workspace\n\nYou work in {sandbox.cwd}. {sandbox.notes}".strip()
        self.instructions = [place, *map(mask, context.instructions())]

    def new_tools(self, finished_calls: Callable[[], Sequence[CallSummary]]) -> list[Tool]:
        """Each agent needs tools of its own, because they remember which guides they have shown."""
        return Toolbox(self.tool_sandbox, self.context, self.seen_files, finished_calls).tools()


@asynccontextmanager
async def open_workspace(sandbox: Sandbox) -> AsyncIterator[Workspace]:
    """Start the sandbox, and stop it at the end of the block."""
    try:
        await sandbox.start()
    except Exception as error:
        if isinstance(sandbox, Local):
            raise FlueError("sandbox_unavailable", f"the sandbox cannot be used: {error}") from None
        raise user_code_error("sandbox_unavailable", "the sandbox did not start", error) from error
    try:
        yield Workspace(sandbox, await _context_of(sandbox))
    finally:
        await uninterrupted(sandbox.stop())


async def _context_of(sandbox: Sandbox) -> Context:
    if isinstance(sandbox, Local):
        context = load_context(sandbox.policy, user=sandbox.user_context)
        sandbox.policy.allow_reading(context.outside)
        return context
    try:
        with suppress(FileNotFoundError):
            return context_from_guide(GUIDE, await CustomSandbox(sandbox).scan(GUIDE, lambda file: file.read()))
    except Exception as error:
        raise user_code_error("sandbox_unavailable", f"reading {GUIDE} in the sandbox failed", error) from error
    return Context()

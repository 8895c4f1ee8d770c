"""From the flags of `flue acp` to what each of an editor's sessions works with."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import UNSET
from msgspec.structs import replace

from flue._util.processes import kill_all
from flue._util.text import to_json
from flue.acp.server.server import serve
from flue.acp.server.session import Served
from flue.acp.server.wire import Wire
from flue.authoring.agent import Agent
from flue.authoring.mcp_connection import McpConnection
from flue.cli import lifetime, session
from flue.cli.console import console
from flue.cli.options import Flags
from flue.errors import FlueError
from flue.inputs import empty_stdin
from flue.project.config import Project, find_root
from flue.project.envfile import default_env_file
from flue.project.settings_files import MCP_FILE, SETTINGS_NAMES
from flue.project.trust import require_trust, untrusted_files, was_ever_trusted
from flue.runner.runner import Runner
from flue.runtime.options import RunOptions
from flue.workspace.sandboxes.policy import PathPolicy

_MODES = {
    "agent": "Edit files and run commands",
    "ask": "Answer questions; change nothing",
    "plan": "Write a plan; change nothing",
}


def serve_editor(path: Path | None, name: str | None, data: str | None, flags: Flags) -> int:
    console.guard()
    wire, runners = Wire(_take_stdin(), console.out), _Runners(flags)
    if os.isatty(console.stdout_descriptor):
        console.note("waiting for an editor to speak ACP; to send a message yourself, use `flue run` or `flue code`")
    if path is None:
        agents: _CodingAgent | _AgentFile = _CodingAgent(flags, runners)
    else:
        agents = _AgentFile(path, name, UNSET if data is None else session.read_data(data), flags, runners)

    async def run() -> None:
        async with runners.stack:
            await serve(agents.open, wire)

    lifetime.run_async(run())
    kill_all()  # the children of tools that a cancel abandoned
    return console.exit_status(0 if wire.hung_up else 130)


def _take_stdin() -> BinaryIO:
    """Keep stdin for the protocol. Tools and their child processes find an empty one."""
    private = fcntl.fcntl(0, fcntl.F_DUPFD_CLOEXEC, 3)
    empty_stdin()
    return open(private, "rb")


class _Runners:
    """One for each project that the editor opens."""

    def __init__(self, flags: Flags) -> None:
        self.stack = AsyncExitStack()
        self._flags = flags
        self._open: dict[tuple[Path, bytes], Runner] = {}

    async def of(self, project: Project) -> Runner:
        key = (project.root, to_json(project.config))
        if key not in self._open:
            self._open[key] = await self.stack.enter_async_context(session.make_runner(self._flags, project))
        await self._open[key].store()
        return self._open[key]


class _AgentFile:
    """Its project is its own, wherever the editor is. While it works, the current folder is the session's."""

    def __init__(self, path: Path, name: str | None, data: Any, flags: Flags, runners: _Runners) -> None:
        file = path.resolve()
        # An editor starts this in any folder that it opens, whose settings nobody has chosen to trust.
        elsewhere = file.parent.is_dir() and not file.is_relative_to(find_root())
        project, _ = session.enter_project(flags, file.parent if elsewhere else None, agent_file=path)
        self._project = project
        self._options = session.make_options(flags, project, protected=(file,))
        self._agent = session.import_agent(path, name, project, self._options)
        self._data, self._runners, self._working_in = data, runners, list[Path]()

    async def open(self, folder: Path) -> Served:
        def prepare(_: str, servers: Sequence[McpConnection]) -> tuple[Agent, RunOptions]:
            return self._agent, replace(self._options, mcp=tuple(servers))

        runner = await self._runners.of(self._project)
        return Served(prepare, runner, data=self._data, around_prompt=lambda: self._inside(folder))

    @contextmanager
    def _inside(self, folder: Path) -> Iterator[None]:
        if self._working_in and folder not in self._working_in:
            message = f"this agent is working in {self._working_in[0]}; send the message again when it is done"
            raise FlueError("conversation_busy", message)
        os.chdir(folder)
        self._working_in.append(folder)
        try:
            yield
        finally:
            self._working_in.pop()


class _CodingAgent:
    """Each session's folder is its workspace, and is trusted or not as for `flue code`."""

    def __init__(self, flags: Flags, runners: _Runners) -> None:
        self._flags, self._runners, self._roots = flags, runners, set[Path]()

    async def open(self, folder: Path) -> Served:
        from flue.cli.coding import coding_agent

        flags = self._flags
        root = find_root(folder)
        roots = self._roots | {root}
        if len(roots) > 1 and not flags.env and any(map(default_env_file, roots)):
            message = f"one project's .env would reach another's runs; start a separate `flue acp` for {folder}"
            raise FlueError("usage_error", message)
        # --trust must not pass what an earlier session of this process has written.
        if roots == self._roots:
            require_trust(root, [root / name for name in SETTINGS_NAMES] if was_ever_trusted(root) else [])
        self._roots = roots
        project, trusted = session.enter_project(flags, folder, needs_trust=True)
        session.refuse_planted_store(flags, project)

        def prepare(mode: str, servers: Sequence[McpConnection]) -> tuple[Agent, RunOptions]:
            # .mcp.json is read for each prompt, and may have changed since the session began.
            require_trust(project.root, [project.root / MCP_FILE] if trusted else [])
            still_trusted = trusted and not untrusted_files(project.root, grant=flags.trust)
            agent, particulars = coding_agent(folder, flags, trusted=still_trusted, mode=mode)
            if mode == "agent":
                particulars["mcp"] = tuple(replace(server, cwd=str(folder)) for server in servers)
            return agent, session.make_options(flags, project, **particulars)

        skipped = f"skipped the settings in {project.root}. If you trust them, run `flue inspect --trust` there"
        path_policy = PathPolicy(folder, hidden=session.hidden_files(flags), also=flags.add_dir)
        return Served(
            prepare, await self._runners.of(project), _MODES, () if trusted else (skipped,), path_policy=path_policy
        )

"""What `flue acp` can serve in a folder that the editor opens: an agent file, or the coding agent."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from msgspec import UNSET, Struct
from msgspec.structs import replace

from flue._util.text import to_json
from flue.authoring.agent import Agent
from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError
from flue.project.config import Project, find_root
from flue.project.envfile import default_env_file
from flue.project.settings_files import MCP_FILE, SETTINGS_NAMES
from flue.project.trust import require_trust, untrusted_files
from flue.runner.runner import Runner
from flue.runtime.options import RunOptions
from flue.workspace.sandboxes.policy import PathPolicy

_CODING_MODES = {
    "agent": "Edit files and run commands",
    "ask": "Answer questions; change nothing",
    "plan": "Write a plan; change nothing",
}


class ServedAgent(Struct, frozen=True):
    """What a session works with."""

    prepare: Callable[[str, Sequence[McpConnection]], tuple[Agent, RunOptions]]
    """Gives the agent for a mode and the editor's MCP servers."""
    runner: Runner
    modes: Mapping[str, str] = {}
    """Maps each mode to its description. The first is the default."""
    notices: Sequence[str] = ()
    data: Any = UNSET
    around_prompt: Callable[[], AbstractContextManager[object]] = nullcontext
    path_policy: PathPolicy | None = None
    """The policy of the agent's sandbox, if it is known before the run."""


class Runners:
    """A Runner for each project that the editor opens."""

    def __init__(self, make_runner: Callable[[Project], Runner]) -> None:
        self._make_runner = make_runner
        self._runners: dict[tuple[Path, bytes], Runner] = {}
        self._stack = AsyncExitStack()

    async def of(self, project: Project) -> Runner:
        key = (project.root, to_json(project.config))
        if key not in self._runners:
            self._runners[key] = await self._stack.enter_async_context(self._make_runner(project))
        await self._runners[key].store()  # so that an unusable store fails the new session, and not its first prompt
        return self._runners[key]

    async def aclose(self) -> None:
        await self._stack.aclose()


class FileAgent:
    """An agent file keeps its own project in every session. While it works, the current folder is the session's."""

    def __init__(self, agent: Agent, options: RunOptions, data: Any, project: Project, runners: Runners) -> None:
        self._agent = agent
        self._options = options
        self._data = data
        self._project = project
        self._runners = runners
        self._working_in: list[Path] = []
        """The folder of each prompt that is running."""

    async def open(self, folder: Path) -> ServedAgent:
        runner = await self._runners.of(self._project)
        return ServedAgent(self._prepare, runner, data=self._data, around_prompt=partial(self._inside, folder))

    def _prepare(self, mode: str, servers: Sequence[McpConnection]) -> tuple[Agent, RunOptions]:
        return self._agent, replace(self._options, mcp=tuple(servers))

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


class CodingSettings(Protocol):
    """What the command's flags decide about the coding agent."""

    grants_trust: bool
    has_env_file: bool

    def enter_project(self, folder: Path) -> tuple[Project, bool]:
        """The folder's project, and whether it is trusted."""

    def agent(self, folder: Path, project: Project, mode: str, *, trusted: bool) -> tuple[Agent, RunOptions]: ...

    def path_policy(self, folder: Path) -> PathPolicy: ...


class CodingAgent:
    """Each session's folder is its workspace, and is trusted or not as for `flue code`."""

    def __init__(self, settings: CodingSettings, runners: Runners) -> None:
        self._settings = settings
        self._runners = runners
        self._roots: set[Path] = set()

    async def open(self, folder: Path) -> ServedAgent:
        self._admit(folder)
        project, trusted = self._settings.enter_project(folder)
        skipped = f"skipped the settings in {project.root}. If you trust them, run `flue inspect --trust` there"
        return ServedAgent(
            partial(self._prepare, folder, project, trusted),
            await self._runners.of(project),
            _CODING_MODES,
            notices=() if trusted else (skipped,),
            path_policy=self._settings.path_policy(folder),
        )

    def _admit(self, folder: Path) -> None:
        """Refuse a folder that this process cannot safely serve after the sessions it has had."""
        root = find_root(folder)
        roots = self._roots | {root}
        if len(roots) > 1 and not self._settings.has_env_file and any(map(default_env_file, roots)):
            message = f"one project's .env would reach another's runs; start a separate `flue acp` for {folder}"
            raise FlueError("usage_error", message)
        if root in self._roots:  # --trust must not cover settings that an earlier session has written
            require_trust(root, [root / name for name in SETTINGS_NAMES])
        self._roots = roots

    def _prepare(
        self, folder: Path, project: Project, trusted: bool, mode: str, servers: Sequence[McpConnection]
    ) -> tuple[Agent, RunOptions]:
        # .mcp.json is read for each prompt, and may have changed since the session began.
        require_trust(project.root, [project.root / MCP_FILE] if trusted else [])
        still_trusted = trusted and not untrusted_files(project.root, grant=self._settings.grants_trust)
        agent, options = self._settings.agent(folder, project, mode, trusted=still_trusted)
        if mode == "agent":
            options = replace(options, mcp=tuple(replace(server, cwd=str(folder)) for server in servers))
        return agent, options

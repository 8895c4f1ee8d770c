"""From the flags of `flue acp` to a running server."""

import os
from contextlib import aclosing
from functools import partial
from pathlib import Path

from msgspec import UNSET

from flue._util.processes import kill_all
from flue.acp.server.agents import CodingAgent, FileAgent, Runners
from flue.acp.server.server import serve
from flue.acp.server.transport import StdioTransport, take_stdin
from flue.authoring.agent import Agent
from flue.cli import lifetime, session
from flue.cli.console import console
from flue.cli.options import Flags
from flue.project.config import Project, find_root
from flue.runtime.options import RunOptions
from flue.workspace.sandboxes.policy import PathPolicy


def serve_editor(path: Path | None, name: str | None, data: str | None, flags: Flags) -> int:
    console.guard()
    transport = StdioTransport(take_stdin(), console.out)
    if os.isatty(console.stdout_descriptor):
        console.note("waiting for an editor to speak ACP; to send a message yourself, use `flue run` or `flue code`")
    runners = Runners(partial(session.make_runner, flags))
    agent = _file_agent(path, name, data, flags, runners) if path else CodingAgent(_CodingFlags(flags), runners)

    async def run() -> None:
        async with aclosing(runners):
            await serve(agent.open, transport)

    lifetime.run_async(run())
    kill_all()  # the children of tools that a cancel abandoned
    return console.exit_status(0 if transport.hung_up else 130)


def _file_agent(path: Path, name: str | None, data: str | None, flags: Flags, runners: Runners) -> FileAgent:
    creation_data = UNSET if data is None else session.read_data(data)
    file = path.resolve()
    # An editor starts this command in any folder that it opens, whose settings nobody has chosen to trust.
    is_in_another_project = file.parent.is_dir() and not file.is_relative_to(find_root())
    project, _ = session.enter_project(flags, file.parent if is_in_another_project else None, agent_file=path)
    options = session.make_options(flags, project, protected=(file,))
    agent = session.import_agent(path, name, project, options)
    return FileAgent(agent, options, creation_data, project, runners)


class _CodingFlags:
    """The flags, as `CodingSettings`."""

    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self.grants_trust = flags.trust
        self.has_env_file = flags.env is not None

    def enter_project(self, folder: Path) -> tuple[Project, bool]:
        project, trusted = session.enter_project(self._flags, folder, needs_trust=True)
        session.refuse_planted_store(self._flags, project)
        return project, trusted

    def agent(self, folder: Path, project: Project, mode: str, *, trusted: bool) -> tuple[Agent, RunOptions]:
        from flue.cli.coding import coding_agent

        agent, extra_options = coding_agent(folder, self._flags, trusted=trusted, mode=mode)
        return agent, session.make_options(self._flags, project, **extra_options)

    def path_policy(self, folder: Path) -> PathPolicy:
        return PathPolicy(folder, hidden=session.hidden_files(self._flags), more_folders=self._flags.add_dir)

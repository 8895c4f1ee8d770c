"""Turns the flags of `flue code`, `flue acp` and `flue inspect` into the coding agent and its run options."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from flue import Agent
from flue._util.concurrency import in_background
from flue.cli.console import console
from flue.cli.options import Flags
from flue.coder_setup import build_coder, project_servers
from flue.project.config import find_root
from flue.project.settings_files import MCP_FILE
from flue.workspace.sandboxes.files import real
from flue.workspace.sandboxes.git import checkout_of
from flue.workspace.sandboxes.isolated import isolated, isolation_problem
from flue.workspace.sandboxes.local import Local, local


def coding_agent(
    workspace: Path,
    flags: Flags,
    *,
    trusted: bool,
    mode: str = "agent",
    whole_checkout: bool = False,
    ripgrep: Path | None = None,
    rules: Sequence[str] = (),
) -> tuple[Agent, dict[str, Any]]:
    """The agent, and the keyword arguments that `session.make_options` needs for it."""
    mcp_file = find_root(workspace) / MCP_FILE
    run_options: dict[str, Any] = {"keep_model": True, "protected": (mcp_file,)}
    isolate = mode == "agent" and flags.sandbox != "local"
    if isolate and flags.sandbox is None and (problem := _isolation_problem(workspace)):
        console.note(f"{problem}. Until then, shell commands run on the host and need approval")
        run_options["confirm"] = ("bash",)
        isolate = False
    add_dirs = [*flags.add_dir, checkout_of(workspace)] if whole_checkout else flags.add_dir
    sandbox: Local
    if isolate:
        sandbox = isolated(
            workspace, network=flags.network, ripgrep=ripgrep, pass_env=flags.pass_env, add_dirs=add_dirs
        )
    else:
        sandbox = local(workspace, ripgrep=ripgrep, pass_env=flags.pass_env, add_dirs=add_dirs)
    servers = project_servers(mcp_file, mode, console.note) if trusted else []
    return build_coder(sandbox, mode, servers, rules), run_options


def _isolation_problem(workspace: Path) -> str | None:
    trial = in_background(lambda: isolation_problem(real(workspace)))
    import_module("flue.runner.runner")  # which is needed next, and takes as long as bubblewrap does
    return trial.result()

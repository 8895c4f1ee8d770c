"""`flue delegate`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from flue.cli import options
from flue.errors import FlueError


@click.command("delegate")
@click.option("--harness", required=True, metavar="PRESET|PROGRAM", help="One of `flue presets`, or any ACP program.")
@click.option("--arg", multiple=True, metavar="ARG", help="An argument for the harness; no shell is involved.")
@click.option("-m", "--message", "--task", required=True, metavar="TEXT", help="The task, literally; - reads stdin.")
@click.option("--workspace", type=options.FOLDER, default=".", metavar="DIR", help="Where it works [default: here].")
@click.option("--model", metavar="MODEL", help="One of the harness's models, as it names them.")
@click.option("--resume", metavar="last|SESSION", help="Continue its latest audited session, or that one.")
@click.option("--id", metavar="ID", help="The conversation to create, or to continue with its session.")
@click.option("--mcp", metavar="PROGRAM", help="An MCP server for the harness to start.")
@click.option("--mcp-arg", multiple=True, metavar="ARG", help="An argument for that server.")
@click.option("--mcp-name", metavar="NAME", help="The name of that server [default: its program's].")
@click.option("--minutes", type=options.POSITIVE, metavar="N", help="--timeout, in minutes.")
@click.option("--timeout-secs", type=options.POSITIVE, metavar="SECONDS", help="--timeout; overrides --minutes.")
@options.group(options.limits, options.key, options.attachments, options.output, options.approval)
@options.group(options.store, options.environment)
def command(
    harness: str,
    arg: tuple[str, ...],
    message: str,
    workspace: Path,
    resume: str | None,
    id: str | None,
    mcp: str | None,
    mcp_arg: tuple[str, ...],
    mcp_name: str | None,
    minutes: float | None,
    timeout_secs: float | None,
    **shared: Any,
) -> int:
    """Hand one task to an ACP harness, such as opencode or gemini, which you have installed and logged in to.

    --approval is ask unless you say otherwise. The run is audited, by default in .flue_cache/runs in the workspace,
    and the text of the task is kept nowhere.

    \b
    Examples:
      flue delegate --harness opencode -m "Make the tests pass." --minutes 10
      flue delegate --harness gemini -m "Review the diff." --approval deny --json
      flue delegate --harness opencode -m "Now add a test." --resume last
      flue delegate --harness ./my-agent --arg --acp -m "Hi"
    """
    from flue.acp.client.delegate import delegate_agent
    from flue.cli import session
    from flue.project.config import CACHE_FOLDER
    from flue.runtime.options import RunInput
    from flue.store.opening import cache_folder

    flags = options.Flags(**shared)
    session.begin_output(flags)
    agent = delegate_agent([harness, *arg], workspace, [mcp, *mcp_arg] if mcp else [], mcp_name)
    if not mcp and (mcp is not None or mcp_arg or mcp_name):
        raise FlueError("usage_error", "--mcp-arg and --mcp-name describe a server; name its program with --mcp")
    if resume is not None and not resume.strip():
        raise FlueError("usage_error", "--resume is empty; give `last` or a session id")
    if flags.timeout and (timeout_secs or minutes):
        raise FlueError("usage_error", "--timeout conflicts with --timeout-secs and --minutes; give one")

    task = session.read_message(message, flags)
    attachments = session.read_attachments(flags)
    input = RunInput(message=task, attachments=attachments, id=id, key=flags.key, private=True)
    project, _ = session.enter_project(flags, workspace, needs_trust=True)
    session.refuse_planted_store(flags, project)
    flags.timeout = flags.timeout or timeout_secs or (minutes and minutes * 60)
    flags.approval = flags.approval or "ask"
    if not flags.audit:
        with suppress(FlueError):  # the audit reports an unusable folder, with better advice
            cache_folder(workspace)
        flags.audit = workspace / CACHE_FOLDER / "runs"
    if resume == "last":
        resume = _last_session(flags.audit, agent.name)
    run_options = session.make_options(flags, project, harness_session=resume)
    return session.run_once(agent, input, project, run_options, flags)


def _last_session(audit: Path, name: str) -> str:
    from flue.display.audit import summaries

    for run in summaries(audit):
        if run.agent == name and run.harness:
            return run.harness.session_id
    raise FlueError("usage_error", f"there is no session of {name} to resume in {audit}; drop --resume to start one")

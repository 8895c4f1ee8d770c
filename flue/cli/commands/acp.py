"""`flue acp`."""

from pathlib import Path
from typing import Any

import click

from flue.cli import options
from flue.cli.environment import in_agent_environment


@click.command("acp")
@click.argument("path", type=options.FILE, required=False)
@options.name
@click.option("--data", metavar="JSON|@FILE", help="Creation data for each new session.")
@options.sandbox
@options.group(options.model, options.limits, options.approval, options.store, options.environment)
@in_agent_environment
def command(path: Path | None, name: str | None, data: str | None, **shared: Any) -> int:
    """Serve the agent in the Python file PATH, or else the coding agent, to an editor over ACP.

    The editor starts this command and speaks the Agent Client Protocol on its stdin and stdout.
    Unless --approval says otherwise, the editor is asked before any tool that is not read-only runs.

    \b
    Examples:
      flue acp --model anthropic/claude-sonnet-4-6
      flue acp /path/to/agent.py
    """
    if path is None and (name is not None or data is not None):
        raise click.UsageError("--name and --data belong to an agent file; give its PATH.")
    from flue.cli.serving import serve_editor

    flags = options.Flags(**shared)
    if path and (flags.sandbox or flags.network or flags.pass_env or flags.add_dir):
        raise click.UsageError("an agent file chooses its own sandbox; drop PATH or the sandbox's flags.")
    flags.approval = flags.approval or "ask"
    return serve_editor(path, name, data, flags)

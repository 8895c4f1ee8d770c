"""`flue inspect`."""

import os
from pathlib import Path
from typing import Any

import click

from flue.cli import lifetime, options
from flue.cli.environment import in_agent_environment


@click.command("inspect")
@click.argument("path", type=options.FILE, required=False)
@options.name
@click.option("--data", metavar="JSON|@FILE", help="Creation data, for an agent that needs it.")
@click.option("--cwd", type=options.FOLDER, metavar="DIR", help="The workspace [default: the current folder].")
@options.group(options.json, options.environment)
@in_agent_environment
def command(path: Path | None, name: str | None, data: str | None, cwd: Path | None, **shared: Any) -> int:
    """Show what the agent in the file PATH would load, or without PATH what `flue code` would.

    No model is called, no server is started and nothing is stored. An agent file is imported, as by `flue run`.
    """
    from flue.cli import session
    from flue.cli.coding import coding_agent
    from flue.cli.console import console
    from flue.cli.inspection import as_table, inspect_agent
    from flue.display.json_lines import json_line
    from flue.project.agents import load_agent

    flags = options.Flags(**shared)
    console.guard()
    if path and cwd:
        raise click.UsageError("PATH and --cwd conflict; drop one.")
    if path and not os.path.isdir(path):
        project, trusted = session.enter_project(flags, agent_file=path)
        console.detach_stdin()
        lifetime.before_user_code()
        agent = load_agent(path, name, project.root)
    elif name is not None or data is not None:
        raise click.UsageError("--name and --data are for an agent file; give its PATH.")
    else:
        project, trusted = session.enter_project(flags, path or cwd, needs_trust=True)
        agent, _ = coding_agent(path or cwd or Path.cwd(), flags, trusted=trusted, whole_checkout=not (path or cwd))
    report = inspect_agent(agent, None if data is None else session.read_data(data), project.config.default_model)
    report["trusted"] = trusted
    for warning in report["warnings"]:
        console.note(warning)
    console.out(json_line(report) if flags.json else as_table(report))
    return console.exit_status(0)

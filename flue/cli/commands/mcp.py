"""`flue mcp login` and `flue mcp logout`."""

import os
from pathlib import Path
from typing import Any

import click

from flue.authoring.mcp_connection import McpConnection
from flue.cli import lifetime, options
from flue.cli.environment import in_agent_environment

_server_options = options.group(
    click.argument("server", metavar="NAME"),
    click.argument("path", type=options.FILE, required=False),
    click.option("--url", metavar="URL", help="The server's URL, in place of looking NAME up."),
    options.name,
    click.option("--data", metavar="JSON|@FILE", help="Creation data, for an agent that needs it."),
    options.environment,
)


@click.group("mcp")
def command() -> None:
    """Log in to MCP servers that use OAuth, and out again."""


@command.command()
@_server_options
@click.option("--scope", "scopes", multiple=True, metavar="SCOPE", help="Ask for this permission too.")
@in_agent_environment
def login(scopes: tuple[str, ...], **arguments: Any) -> int:
    """Sign in to the server NAME in a browser.

    NAME is a server of the agent file PATH. Without PATH it is a server of .mcp.json, or one for which a run in this
    project has asked for a login. The tokens are kept for later runs.
    """
    from flue.cli.console import console
    from flue.mcp.state import remember_url

    root, connection = _find_server(**arguments)
    from flue.mcp.login import log_in

    lifetime.run_async(log_in(connection, scopes))
    remember_url(root, connection)
    console.note(f"logged in to MCP server {connection.name!r}")
    return console.exit_status(0)


@command.command()
@_server_options
@in_agent_environment
def logout(**arguments: Any) -> int:
    """Delete the tokens of the server NAME.

    They are also revoked, if the server supports that. NAME is found as by `flue mcp login`.
    """
    from flue.cli.console import console

    _, connection = _find_server(**arguments)
    from flue.mcp.login import log_out

    was_logged_in = lifetime.run_async(log_out(connection))
    console.note(f"{'logged out of' if was_logged_in else 'there was no login to'} MCP server {connection.name!r}")
    return console.exit_status(0)


def _find_server(
    server: str, path: Path | None, url: str | None, name: str | None, data: str | None, **shared: Any
) -> tuple[Path, McpConnection]:
    """The project's root, and the HTTP server that the arguments mean."""
    from flue.cli import session
    from flue.cli.console import console

    console.guard()
    if path and url:
        raise click.UsageError("PATH and --url conflict; drop one.")
    if not path and (name is not None or data is not None):
        raise click.UsageError("--name and --data are for an agent file; give its PATH.")
    project, trusted = session.enter_project(options.Flags(**shared), needs_trust=not path, agent_file=path)
    if url:
        return project.root, McpConnection(server, url=url)

    if path:
        known = _servers_of_agent(path, name, None if data is None else session.read_data(data), project.root)
    else:
        known = _servers_of_project(project.root, server, trusted)
    if server not in known:
        others = f" (there is {', '.join(known)})" if known else ""
        advice = "Check the name" if path else "Give the agent file that names it, or its --url"
        raise click.UsageError(f"found no MCP server {server!r}{others}. {advice}.")
    if not known[server].url:
        raise click.UsageError(f"MCP server {server!r} is a program, which has no login. Pass its token in its env.")
    return project.root, known[server]


def _servers_of_agent(path: Path, name: str | None, data: Any, root: Path) -> dict[str, McpConnection]:
    from flue.authoring.render import Delivery, Inputs, render
    from flue.authoring.state import State
    from flue.project.agents import load_agent

    lifetime.before_user_code()
    return render(load_agent(path, name, root), Inputs(Delivery(""), State({}), data)).mcp


def _servers_of_project(root: Path, wanted: str, trusted: bool) -> dict[str, McpConnection]:
    """The servers of `.mcp.json`, and `wanted` if a run has asked for a login to it."""
    from flue.cli.console import console
    from flue.mcp.state import remembered_url
    from flue.project.mcp_file import read_mcp_file
    from flue.project.settings_files import MCP_FILE

    known = {}
    if trusted and os.path.exists(root / MCP_FILE):
        known = {connection.name: connection for connection in read_mcp_file(root / MCP_FILE, console.note)}
    if url := remembered_url(root, wanted):
        listed = known.get(wanted)
        if listed and listed.url and listed.url != url:
            raise click.UsageError(
                f"{MCP_FILE} and an agent each have a different server named {wanted!r}. Choose one with --url."
            )
        if not (listed and listed.url):
            known[wanted] = McpConnection(wanted, url=url)
    return known

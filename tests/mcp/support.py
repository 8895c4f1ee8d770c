import asyncio
import os
import sys
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace

from flue._util.shared import SharedContexts
from flue.authoring.mcp_connection import McpConnection
from flue.mcp.toolset import open_mcp_toolset
from flue.project.config import Project
from flue.toolset import ToolsetContext

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("server.py"))]
NODE_ON_LOOPBACK = {"NODE_OPTIONS": f'--require "{Path(__file__).with_name("loopback.cjs")}"'}
BROWSER = f"{sys.executable} -S {Path(__file__).with_name('browser.py')} %s"
"""For the variable BROWSER."""


def scripted(*quirks, name="s", **options):
    return McpConnection(name, command=(*SERVER, *quirks), **options)


def use(folder, connections, *calls, ask_user=None):
    """Connect and make each call, a (name, arguments). A result is a value or the exception that the call raised."""
    seen = SimpleNamespace(notices=[], logs=[], results=[])
    connections = [replace(connection, cwd=connection.cwd or os.fspath(folder)) for connection in connections]
    context = ToolsetContext(
        project=Project(folder), notify=seen.notices.append, shared=SharedContexts(), ask_user=ask_user
    )

    async def work():
        async with open_mcp_toolset(connections, context) as toolset:

            def look():
                seen.tools = {tool.spec.name: tool for tool in toolset.tools(None)}
                seen.instructions = toolset.instructions(None)

            look()
            for name, arguments in calls:
                try:
                    seen.results.append(await seen.tools[name].call(arguments, SimpleNamespace(log=seen.logs.append)))
                except Exception as error:
                    seen.results.append(error)
                look()

    asyncio.run(asyncio.wait_for(work(), 120))
    return seen

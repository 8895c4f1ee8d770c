import asyncio
import sys
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace

from flue.authoring.mcp_connection import McpConnection
from flue.mcp import connect_all

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("server.py"))]


def scripted(*quirks, name="s", **options):
    return McpConnection(name, command=(*SERVER, *quirks), **options)


def use(folder, connections, *calls):
    """Connect and make each call, a (name, arguments). A result is a value or the exception that the call raised."""
    seen = SimpleNamespace(notices=[], logs=[], results=[])
    connections = [replace(connection, cwd=connection.cwd or str(folder)) for connection in connections]

    async def work():
        async with connect_all(connections, seen.notices.append) as tools:
            seen.tools = {tool.spec.name: tool for tool in tools}
            for name, arguments in calls:
                try:
                    seen.results.append(await seen.tools[name].call(arguments, SimpleNamespace(log=seen.logs.append)))
                except Exception as error:
                    seen.results.append(error)

    asyncio.run(asyncio.wait_for(work(), 120))
    return seen

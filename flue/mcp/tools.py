"""The tools that one MCP server gives one run: the server's own, and two for its resources."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import Client, types
from mcp.shared.dispatcher import ProgressFnT

from flue._util.text import json_copy, one_line
from flue.authoring.tools import Tool, ToolContext, ToolError
from flue.errors import FlueError
from flue.mcp.failures import LoginRequired, unavailable
from flue.mcp.results import Content, resource_result, tool_result
from flue.mcp.server import Server
from flue.mcp.session import Caller, SessionExpired, first_page_or_none
from flue.mcp.state import remember_url
from flue.messages import ToolSpec
from flue.schemas.leniency import loosen
from flue.toolset import ToolsetContext

T = TypeVar("T")

_LIST_RESOURCES = ToolSpec(
    "list_resources",
    "List this server's resources and its templates for resource URIs.",
    {"type": "object", "properties": {"cursor": {"type": "string", "description": "For a later page."}}},
)
_READ_RESOURCE = ToolSpec(
    "read_resource",
    "Read one of this server's resources.",
    {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
)


class ServerTools:
    """No tool is read-only: `readOnlyHint` is the server's claim, and approval cannot rest on that."""

    def __init__(self, server: Server, context: ToolsetContext) -> None:
        self.server = server
        self._context = context

    def check_chosen_tools(self) -> None:
        """Refuse a name in the connection's `tools` that the server does not have."""
        offered = self._offered()
        if missing := [name for name in self.server.connection.tools or () if name not in offered]:
            choices = ", ".join(offered) or "none"
            raise unavailable(f"it has no tool {', '.join(map(repr, missing))}. Choose among: {choices}")

    def tools(self) -> list[Tool]:
        """The chosen tools that the server has at the moment, under its own names."""
        offered = self._offered()
        chosen = self.server.connection.tools
        names = offered if chosen is None else dict.fromkeys(chosen)
        return [offered[name] for name in names if name in offered]

    def _offered(self) -> dict[str, Tool]:
        session = self.server.session
        offered = {name: self._adapt(tool) for name, tool in session.tools.items()}
        if session.has_resources:
            offered.setdefault(_LIST_RESOURCES.name, Tool(_LIST_RESOURCES, self._list_resources, claims_read_only=True))
            offered.setdefault(_READ_RESOURCE.name, Tool(_READ_RESOURCE, self._read_resource, claims_read_only=True))
        return offered

    def _adapt(self, tool: types.Tool) -> Tool:
        parameters = {"type": "object", "properties": {}} | tool.input_schema

        async def call(arguments: dict[str, Any], context: ToolContext) -> Content:
            arguments = loosen(json_copy(arguments), parameters)
            result = await self._request(
                lambda client, on_progress: client.call_tool(tool.name, arguments, progress_callback=on_progress),
                context,
            )
            if any(isinstance(block, types.ResourceLink) for block in result.content):
                self.server.session.note_resource_link()
            return tool_result(result)

        spec = ToolSpec(tool.name, tool.description or tool.title or "", parameters)
        return Tool(spec, call, claims_read_only=bool(tool.annotations and tool.annotations.read_only_hint))

    async def _list_resources(self, arguments: dict[str, Any], context: ToolContext) -> str:
        cursor = str(arguments["cursor"]) if arguments.get("cursor") else None

        async def list_page(client: Client, _: ProgressFnT) -> list[str]:
            page = await client.list_resources(cursor=cursor)
            lines = [_listed(resource.uri, resource) for resource in page.resources]
            if not cursor and (templates := await first_page_or_none(client.list_resource_templates())):
                lines += [_listed(template.uri_template, template) for template in templates.resource_templates]
            if page.next_cursor:
                lines.append(f"[there are more; pass the cursor {page.next_cursor}]")
            return lines

        return "\n".join(await self._request(list_page, context)) or "The server lists no resources."

    async def _read_resource(self, arguments: dict[str, Any], context: ToolContext) -> Content:
        if not isinstance(uri := arguments.get("uri"), str):
            raise ToolError("Invalid arguments: `uri` must be a string.")
        return resource_result(await self._request(lambda client, _: client.read_resource(uri), context))

    async def _request(self, send: Callable[[Client, ProgressFnT], Awaitable[T]], context: ToolContext) -> T:
        """Send a request, in a new session if the old one has expired. A failure is a ToolError."""
        connection = self.server.connection
        caller = Caller(context.log, self._context.ask_user)
        try:
            # A program that has died is not started again during a run, because the run may rely on its state.
            session = await self.server.connect() if connection.url else self.server.session
            try:
                return await session.request(send, caller)
            except SessionExpired:
                self._context.notify(f"the session with MCP server {connection.name!r} has expired; starting another")
                session = await self.server.connect()
                return await session.request(send, caller)
        except LoginRequired as error:
            remember_url(self._context.project.root, connection)
            message = f"MCP server {connection.name!r} refused the call: {error}"
            self._context.notify(message)  # the model cannot log in, so tell the user too
            raise ToolError(message) from None
        except FlueError as error:
            raise ToolError(error.message) from None


def _listed(uri: str, resource: types.Resource | types.ResourceTemplate) -> str:
    about = f": {one_line(resource.description, 300)}" if resource.description else ""
    return f"{uri} ({resource.title or resource.name}){about}"

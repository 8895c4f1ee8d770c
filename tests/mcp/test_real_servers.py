"""The reference server, `@modelcontextprotocol/server-everything`, and a server on the official Python SDK."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from flue.authoring.mcp_connection import McpConnection
from tests.mcp.support import NODE_ON_LOOPBACK, use
from tests.support.command import wait_until
from tests.support.model import call, say

EVERYTHING = os.environ.get("FLUE_TEST_MCP_EVERYTHING") or shutil.which("mcp-server-everything")
needs_everything = pytest.mark.skipif(not EVERYTHING, reason="mcp-server-everything is not installed")


@contextmanager
def everything(transport, project):
    """The keywords that connect to it."""
    if transport == "stdio":
        yield {"command": [EVERYTHING, "stdio"]}
        return
    env = project.env | NODE_ON_LOOPBACK
    with psutil.Popen([EVERYTHING, transport], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            address = wait_until(server.net_connections)[0].laddr
            assert address.ip == "127.0.0.1"
            yield {"url": f"http://127.0.0.1:{address.port}/{'sse' if transport == 'sse' else 'mcp'}"}
        finally:
            server.kill()


@needs_everything
@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_the_reference_server_gives_each_kind_of_result(project, model, transport):
    calls = [("get-sum", {"a": 2, "b": 3}), ("get-sum", {"a": "two"}), ("get-tiny-image", {})]
    calls.append(("read_resource", {"uri": "demo://resource/dynamic/text/1"}))
    model.script(call(*((f"mcp__all__{name}", arguments) for name, arguments in calls)), say("done"))
    with everything(transport, project) as options:
        project.agent(f"@agent\ndef helper():\n    use_mcp_connection('all', **{options!r})\n")
        finished = project.flue("run", "agent.py", "-m", "hi", "-d", "event-stream")
    results = [event["result"] for event in finished.lines if event.get("type") == "tool_finished"]
    assert finished.status == 0 and "Traceback" not in finished.stderr, finished
    assert results[0]["text"] == "The sum of 2 and 3 is 5."
    assert results[1]["isError"]
    assert results[2]["images"][0]["mediaType"] == "image/png"
    assert "This is a plaintext resource" in results[3]["text"]
    assert model.tools()["mcp__all__get-sum"]["parameters"]["required"] == ["a", "b"]
    wait_until(lambda: all(found.info["cwd"] != str(project.root) for found in psutil.process_iter(["cwd"])), 5)


def test_a_server_on_the_python_sdk_works(project):
    source = """
        from mcp.server import MCPServer

        server = MCPServer("numbers")

        @server.tool()
        def double(number: int) -> int:
            "Double a number."
            return 2 * number

        server.run()
    """
    connection = McpConnection("n", command=(sys.executable, str(project.write("doubler.py", source))))
    seen = use(project.root, [connection], ("mcp__n__double", {"number": 21}))
    assert (seen.results, seen.tools["mcp__n__double"].spec.description) == (["42"], "Double a number.")
    assert list(seen.tools) == ["mcp__n__double"]


@pytest.mark.parametrize("loses_subscription", [False, True])
def test_changes_are_followed_on_the_protocol_that_needs_a_subscription(in_project, loses_subscription):
    source = """
        import anyio, socket, sys, uvicorn
        from mcp.server import MCPServer
        from mcp.server.mcpserver import Context

        server = MCPServer("growing")
        subscribed = anyio.Event()
        to_lose = int(sys.argv[1])

        async def app(scope, receive, send):
            global to_lose
            with anyio.CancelScope() as limit:
                if (b"mcp-method", b"subscriptions/listen") in scope.get("headers", ()):
                    if to_lose:
                        to_lose -= 1
                        limit.deadline = anyio.current_time() + 0.01
                    else:
                        subscribed.set()
                await mcp_app(scope, receive, send)

        @server.tool()
        async def unlock(context: Context) -> str:
            server.add_tool(lambda: "deployed", name="deploy")
            await context.notify_tools_changed()
            await subscribed.wait()
            await anyio.sleep(0.5)  # the announcement travels on another connection than the result
            return context.request_context.protocol_version

        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        mcp_app = server.streamable_http_app()
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
    """
    command = [sys.executable, in_project.write("growing.py", source), str(int(loses_subscription))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            connection = McpConnection("g", url=f"http://127.0.0.1:{int(server.stdout.readline())}/mcp")
            seen = use(in_project.root, [connection], ("mcp__g__unlock", {}), ("mcp__g__deploy", {}))
        finally:
            server.kill()
    assert seen.results == ["2026-07-28", "deployed"]

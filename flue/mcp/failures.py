"""Errors about MCP servers."""

from flue.errors import FlueError, innermost, summary


class LoginRequired(FlueError):
    """The server refused our credentials, or we have none. The message says how to get them."""


def unavailable(problem: str) -> FlueError:
    return FlueError("mcp_unavailable", problem)


def describe(error: BaseException) -> str:
    """What the SDK raised, in one line."""
    error = innermost(error)
    module = type(error).__module__
    if module.startswith("pydantic") and hasattr(error, "errors"):
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        return f"its answer is not valid MCP ({field}: {fault['msg']})"
    return str(error) if module.startswith("mcp.") else summary(error)

"""What the MCP SDK raises, in words."""

from flue.errors import FlueError, innermost, summary


def describe(error: BaseException) -> str:
    error = innermost(error)
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        fault = error.errors()[0]
        return f"its answer is not valid MCP ({'.'.join(map(str, fault['loc']))}: {fault['msg']})"
    return str(error) if type(error).__module__.startswith("mcp.") else summary(error)


def refusal(place: str, status: int | None, error: BaseException) -> FlueError:
    """Why no connection came about over HTTP. `status` is that of the last answer, if there was one."""
    error = innermost(error)
    cause = summary(error.__cause__) if error.__cause__ else str(error)
    if status in (401, 403):
        problem = f"{place} answered HTTP {status}. Put a valid token in its headers; flue does no OAuth login"
    elif status:
        problem = f"{place} answered HTTP {status} ({cause}). Check that this is the server's MCP endpoint"
    elif "certificate" in cause.lower():
        problem = f"the certificate of {place} is not trusted ({cause}). Set SSL_CERT_FILE to its authority's PEM file"
    else:
        problem = f"nothing answers at {place} ({cause}). Check that the server runs, and its url"
    return FlueError("mcp_unavailable", problem)

"""The one exception that flue raises, and how a failure in the user's code becomes one."""

import os
import sys
import traceback
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from flue.envelope import Envelope

ErrorType = Literal[
    "usage_error",
    "module_not_found",
    "module_load_failed",
    "agent_not_found",
    "agent_ambiguous",
    "config_invalid",
    "store_unavailable",
    "model_not_found",
    "credentials_missing",
    "invalid_request",
    "agent_instance_exists",
    "agent_instance_not_found",
    "conversation_busy",
    "approval_unavailable",
    "agent_error",
    "provider_error",
    "context_overflow",
    "refused",
    "stopped",
    "empty_run",
    "output_truncated",
    "result_invalid",
    "limit_exceeded",
    "submission_timeout",
    "submission_aborted",
    "submission_interrupted",
    "mcp_unavailable",
    "sandbox_unavailable",
    "harness_unavailable",
    "harness_failed",
    "resume_unsupported",
    "replay_mismatch",
    "internal_error",
]

PROCESS_DIED = "its process died before it finished; send the next message"

_OUR_FRAMES = (os.path.dirname(__file__) + os.sep, "<frozen ", os.path.join(os.path.dirname(os.__file__), "importlib"))


class FlueError(Exception):
    """A run that did not complete. `type` says why, and `result` holds its envelope when raised by `flue.run`."""

    result: "Envelope | None" = None

    def __init__(
        self, type: ErrorType, message: str, details: dict[str, Any] | None = None, dev: str | None = None
    ) -> None:
        super().__init__(type, message, details, dev)
        self.type = type
        self.message = message
        self.details = details
        self.dev = dev
        """A traceback, for the developer of the agent."""

    def __str__(self) -> str:
        return self.message


class Stop(Exception):
    """Raise this in a tool, hook or callback to fail the run with the error type `stopped`."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason

    def as_error(self) -> FlueError:
        return FlueError("stopped", str(self.reason) or "the agent's code stopped the run")


spelling_flags = ContextVar("spelling_flags", default=False)
"""Whether the user is at the command line, where options are flags, and not in Python, where they are keywords."""

_IRREGULAR_FLAGS = {"allow_tools": "--allow-tool", "deny_tools": "--deny-tool", "result": "--schema"}


def option(keyword: str) -> str:
    """An option's name for an error message: `--max-turns` in a command, and `max_turns=` in the library."""
    if not spelling_flags.get():
        return f"{keyword}="
    return _IRREGULAR_FLAGS.get(keyword) or "--" + keyword.replace("_", "-")


def user_code_error(type: ErrorType, doing: str, error: BaseException) -> FlueError:
    """Report what the user's code raised, at the user's own file and line."""
    report = _without_our_frames(error)
    frames = list(report.stack)
    own = [frame for frame in frames if not is_library(frame.filename)] or frames
    file = None
    place = ""
    if isinstance(error, SyntaxError) and error.filename:
        file = error.filename
        place = f" at {file}:{error.lineno}"
    elif own:
        file = own[-1].filename
        place = f" at {file}:{own[-1].lineno}"
    return FlueError(type, f"{doing}{place}: {summary(error)}{_hint(error, file)}", dev="".join(report.format()))


def user_traceback(error: BaseException) -> str:
    return "".join(_without_our_frames(error).format())


def _without_our_frames(error: BaseException) -> traceback.TracebackException:
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.startswith(_OUR_FRAMES)]
    report.stack = traceback.StackSummary.from_list(frames)
    return report


def innermost(error: BaseException) -> BaseException:
    """What went wrong, without the group that each layer of tasks puts around it."""
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def summary(error: BaseException) -> str:
    if isinstance(error, FlueError):
        return error.message
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    if isinstance(error, BaseExceptionGroup):  # its own message says only how many errors it holds
        return "; ".join(map(summary, error.exceptions))
    safe_text = str(traceback.TracebackException(type(error), error, None))  # unlike str(error), this cannot fail
    detail = error.msg if isinstance(error, SyntaxError) else safe_text
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def is_library(file: str) -> bool:
    return "-packages" + os.sep in file or file.startswith((os.path.dirname(os.__file__), "<"))


def _hint(error: BaseException, file: str | None) -> str:
    if file and (sibling := _hidden_sibling(error, os.path.dirname(file))):
        return f". {sibling} has the name of a module that Python or flue needs; rename it"
    if isinstance(error, ModuleNotFoundError):
        return (
            f". flue ran on {sys.executable}. Install the package in the project's .venv, or list it in a"
            " `# /// script` block. For any other environment, install flue there and run `python -m flue`"
        )
    return ""


def _hidden_sibling(error: BaseException, folder: str) -> str | None:
    """The user's file that an import was meant to find, if it found another module of the same name instead."""
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        name = error.obj.__name__.partition(".")[0]
    elif isinstance(error, ImportError) and error.name:
        name = error.name.partition(".")[0]
    else:
        return None
    for sibling in (os.path.join(folder, f"{name}.py"), os.path.join(folder, name, "__init__.py")):
        if name in sys.modules and os.path.exists(sibling) and getattr(sys.modules[name], "__file__", None) != sibling:
            return sibling
    return None


def has_type(error: BaseException | None, type: ErrorType) -> bool:
    return isinstance(error, FlueError) and error.type == type

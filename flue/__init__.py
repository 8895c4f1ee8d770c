"""Run agents that are written as plain Python functions.

Names load on first use, so that a run imports only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from flue.api import arun as arun
    from flue.api import run as run
    from flue.authoring import *  # noqa: F403
    from flue.envelope import Result as Result
    from flue.errors import FlueError as FlueError
    from flue.interfaces.draft import Draft as Draft
    from flue.interfaces.model import Model as Model
    from flue.interfaces.model import Request as Request
    from flue.interfaces.sandbox import Executed as Executed
    from flue.interfaces.sandbox import Sandbox as Sandbox
    from flue.messages import AssistantMessage as AssistantMessage
    from flue.messages import Attachment as Attachment
    from flue.messages import Image as Image
    from flue.messages import Text as Text
    from flue.messages import Tokens as Tokens
    from flue.messages import ToolResult as ToolResult
    from flue.messages import UserMessage as UserMessage
    from flue.models.failures import ProviderError as ProviderError
    from flue.workspace.context.skills import Skill as Skill
    from flue.workspace.hooks import use_sandbox as use_sandbox
    from flue.workspace.hooks import use_skill as use_skill
    from flue.workspace.sandboxes.isolated import isolated as isolated
    from flue.workspace.sandboxes.local import local as local

_NAMES = {
    "api": "arun run",
    "envelope": "Result",
    "errors": "FlueError",
    "messages": "AssistantMessage Attachment Document Image Text Tokens ToolResult UserMessage",
    "interfaces.draft": "Draft",
    "models.failures": "ProviderError",
    "interfaces.model": "Model Request",
    "workspace.context.skills": "Skill",
    "workspace.hooks": "use_sandbox use_skill",
    "interfaces.sandbox": "Executed Sandbox",
    "workspace.sandboxes.isolated": "isolated",
    "workspace.sandboxes.local": "local",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"flue.{_HOMES[name]}"), name)
        authoring = import_module("flue.authoring")
        if name == "__all__":
            return [*_HOMES, *authoring.__all__]
        if name in authoring.__all__:
            return getattr(authoring, name)
        raise AttributeError(f"module 'flue' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")

"""Run agents that are written as plain Python functions.

Names load on first use, so that a run imports only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from flue import events as events
    from flue import testing as testing
    from flue.api import arun as arun
    from flue.api import run as run
    from flue.api import stream as stream
    from flue.authoring.agent import Agent as Agent
    from flue.authoring.agent import agent as agent
    from flue.authoring.context import Resource as Resource
    from flue.authoring.context import RunContext as RunContext
    from flue.authoring.context import ToolContext as ToolContext
    from flue.authoring.hooks import use_agent_finish as use_agent_finish
    from flue.authoring.hooks import use_agent_start as use_agent_start
    from flue.authoring.hooks import use_data_writer as use_data_writer
    from flue.authoring.hooks import use_delivery as use_delivery
    from flue.authoring.hooks import use_harness as use_harness
    from flue.authoring.hooks import use_initial_data as use_initial_data
    from flue.authoring.hooks import use_instruction as use_instruction
    from flue.authoring.hooks import use_limits as use_limits
    from flue.authoring.hooks import use_model_call as use_model_call
    from flue.authoring.hooks import use_persistent_state as use_persistent_state
    from flue.authoring.hooks import use_result as use_result
    from flue.authoring.hooks import use_status as use_status
    from flue.authoring.hooks import use_subagent as use_subagent
    from flue.authoring.hooks import use_tool as use_tool
    from flue.authoring.hooks import use_tool_call as use_tool_call
    from flue.authoring.mcp_hook import use_mcp_connection as use_mcp_connection
    from flue.authoring.model_hook import use_model as use_model
    from flue.authoring.render import Delivery as Delivery
    from flue.authoring.tools import ToolError as ToolError
    from flue.authoring.tools import tool as tool
    from flue.authoring.workflow import Workflow as Workflow
    from flue.authoring.workflow import workflow as workflow
    from flue.envelope import Result as Result
    from flue.errors import FlueError as FlueError
    from flue.errors import Stop as Stop
    from flue.evals.scorer import Case as Case
    from flue.evals.scorer import scorer as scorer
    from flue.interfaces.draft import Draft as Draft
    from flue.interfaces.model import Model as Model
    from flue.interfaces.model import Request as Request
    from flue.interfaces.model import Response as Response
    from flue.interfaces.sandbox import Executed as Executed
    from flue.interfaces.sandbox import Sandbox as Sandbox
    from flue.interfaces.skill import Skill as Skill
    from flue.messages import AssistantMessage as AssistantMessage
    from flue.messages import Attachment as Attachment
    from flue.messages import Document as Document
    from flue.messages import Image as Image
    from flue.messages import Text as Text
    from flue.messages import Tokens as Tokens
    from flue.messages import ToolCall as ToolCall
    from flue.messages import ToolResult as ToolResult
    from flue.messages import UserMessage as UserMessage
    from flue.models.failures import ProviderError as ProviderError
    from flue.runner.runner import Runner as Runner
    from flue.runtime.run import AgentRun as AgentRun
    from flue.runtime.run import Middleware as Middleware
    from flue.runtime.run import ModelCall as ModelCall
    from flue.runtime.run import ToolInvocation as ToolInvocation
    from flue.workspace.hooks import use_sandbox as use_sandbox
    from flue.workspace.hooks import use_skill as use_skill
    from flue.workspace.sandboxes.isolated import isolated as isolated
    from flue.workspace.sandboxes.local import local as local

_NAMES = {
    "api": "arun run stream",
    "authoring.agent": "Agent agent",
    "authoring.context": "Resource RunContext ToolContext",
    "authoring.hooks": (
        "use_agent_finish use_agent_start use_data_writer use_delivery use_harness use_initial_data "
        "use_instruction use_limits use_model_call use_persistent_state use_result use_status use_subagent "
        "use_tool use_tool_call "
    ),
    "authoring.mcp_hook": "use_mcp_connection",
    "authoring.model_hook": "use_model",
    "authoring.render": "Delivery",
    "authoring.tools": "ToolError tool",
    "authoring.workflow": "Workflow workflow",
    "envelope": "Result",
    "errors": "FlueError Stop",
    "evals.scorer": "Case scorer",
    "interfaces.draft": "Draft",
    "interfaces.model": "Model Request Response",
    "messages": ("AssistantMessage Attachment Document Image Text Tokens ToolCall ToolResult UserMessage "),
    "models.failures": "ProviderError",
    "runner.runner": "Runner",
    "runtime.run": "AgentRun Middleware ModelCall ToolInvocation",
    "interfaces.skill": "Skill",
    "workspace.hooks": "use_sandbox use_skill",
    "interfaces.sandbox": "Executed Sandbox",
    "workspace.sandboxes.isolated": "isolated",
    "workspace.sandboxes.local": "local",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name in ("events", "testing"):
            return import_module(f"flue.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'flue' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"flue.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__

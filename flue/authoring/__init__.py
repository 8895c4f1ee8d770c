"""What an agent file uses: `@agent`, `@tool` and the hooks."""

from flue.authoring.agent import Agent, agent
from flue.authoring.hooks import (
    use_agent_finish,
    use_agent_start,
    use_data_writer,
    use_delivery,
    use_harness,
    use_initial_data,
    use_instruction,
    use_limits,
    use_persistent_state,
    use_result,
    use_subagent,
    use_tool,
)
from flue.authoring.mcp_hook import use_mcp_connection
from flue.authoring.model_hook import use_model
from flue.authoring.render import Delivery
from flue.authoring.tools import ToolContext, ToolError, tool

__all__ = [
    "Agent",
    "Delivery",
    "ToolContext",
    "ToolError",
    "agent",
    "tool",
    "use_agent_finish",
    "use_agent_start",
    "use_data_writer",
    "use_delivery",
    "use_harness",
    "use_initial_data",
    "use_instruction",
    "use_limits",
    "use_mcp_connection",
    "use_model",
    "use_persistent_state",
    "use_result",
    "use_subagent",
    "use_tool",
]

"""Routing with a handoff: a small model picks the team, which goes on in the same conversation with a larger one.

flue run examples/handoff.py -m "I was charged twice." --id ticket-12
"""

from typing import Literal

from flue import agent, tool, use_model, use_persistent_state, use_tool


@tool(read_only=True)
def find_invoices(month: str) -> list[str]:
    """List the customer's invoices of a month, given as YYYY-MM."""
    return [f"{month}-01: 12.00 EUR", f"{month}-02: 12.00 EUR"]


@agent
def desk() -> str:
    team, set_team = use_persistent_state("team", "reception")

    @use_tool
    def hand_over(to: Literal["billing", "technical"]) -> str:
        """Pass the customer to the team that can help."""
        set_team(to)
        return f"You are now the {to} team."

    if team == "reception":
        use_model("anthropic/claude-haiku-4-5")
        return "Find out what the customer needs, and hand over."

    use_model("anthropic/claude-sonnet-4-6")
    if team == "billing":
        use_tool(find_invoices)
    return f"You are the {team} team. Solve the customer's problem, or hand over if it is not yours."

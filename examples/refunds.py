"""A refund that waits for a person, in another process and for as long as it takes.

flue run examples/refunds.py --id order-12 -m "Refund 500 euros for order 12." --json | jq .pending
flue run examples/refunds.py --id order-12 --approve all
"""

from flue import agent, tool, use_data_writer, use_tool

SMALL_AMOUNT = 100


@agent
def refunds() -> str:
    book = use_data_writer("refunds")

    @use_tool
    @tool(approval=lambda euros: euros > SMALL_AMOUNT)
    def refund(order: int, euros: int) -> str:
        """Pay money back to the customer."""
        book({"order": order, "euros": euros})
        return f"Refunded {euros} euros."

    return "Handle refund requests."

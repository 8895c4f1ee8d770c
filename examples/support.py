"""A conversation that goes on from one run to the next, with state.

flue run examples/support.py -m "It fails on startup." --id support-4821
flue run examples/support.py -m "Node 22, macOS." --id support-4821
"""

from flue import agent, use_persistent_state, use_status, use_tool


@agent
def support() -> str:
    facts, set_facts = use_persistent_state("facts", {})

    @use_tool
    def note_fact(name: str, value: str) -> str:
        """Write down something that you have learned about the problem.

        Args:
            name: What it is about, such as "os" or "version".
            value: What the customer said.
        """
        set_facts(lambda old: old | {name: value})
        return f"Noted {name}: {value}"

    if facts:
        use_status("Known so far:\n" + "\n".join(f"- {name}: {value}" for name, value in facts.items()))

    return "You are a support engineer. Note each fact, ask for one missing fact at a time, then suggest a fix."

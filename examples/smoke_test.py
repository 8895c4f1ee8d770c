"""Tries a real provider: flue run examples/smoke_test.py -m go --no-store --model PROVIDER/MODEL"""

import secrets

from flue import agent, tool, use_agent_finish, use_limits, use_model, use_persistent_state, use_tool

WORD = secrets.token_hex(4)


@agent
def smoke_test() -> str:
    use_model(thinking="low")
    use_limits(max_turns=6, timeout=180)
    reported, set_reported = use_persistent_state("reported", None)

    @use_tool
    def look_up_word() -> str:
        """Give the word of the day."""
        return WORD

    @use_tool
    @tool(terminal=True)
    def report(word: str) -> None:
        """Hand in the word of the day."""
        set_reported(word)

    @use_agent_finish
    def check() -> None:
        if reported != WORD:
            raise RuntimeError(f"the model reported {reported!r}, not {WORD!r}")

    return "Look up the word of the day, then report it."

"""Several agents in one file, chosen with --name, and a subagent that they share.

flue run examples/team.py --name second-shift -m "Take over."
"""

from flue import agent, use_subagent


def reviewer() -> str:
    """Checks a handover note or a plan for gaps."""
    return "List what the text leaves unclear or undone, most important first. Say so if nothing is missing."


@agent(name="first-shift")
def first_shift() -> str:
    use_subagent(reviewer)
    return "You work the first shift. Write a handover note from what you are told, and have it reviewed."


@agent(name="second-shift")
def second_shift() -> str:
    use_subagent(reviewer)
    return "You work the second shift. Turn the handover into a short plan, and have it reviewed."

"""Two prompts for one job, and the cases that say which is better.

flue eval examples/evals/labels.py --input examples/evals/cases.csv --name terse --name guided --html eval.html
"""

from flue import agent


@agent
def terse() -> str:
    return "Label the issue as bug, feature or question. Reply with that one word, in lower case."


@agent
def guided() -> str:
    return (
        f"{terse()} It is a bug if something that should work does not, even if it is worded as a question."
        " It is a feature if it asks for something new. It is a question if it asks how to use what exists."
    )

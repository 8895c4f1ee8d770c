"""The smallest agent: flue run examples/hello.py -m "Hi there" --model flue/echo"""

from flue import agent


@agent
def hello() -> str:
    return "You are a friendly assistant. Answer in a sentence or two."

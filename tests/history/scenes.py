"""Agents and runs that leave something worth looking at in the store."""

import flue
from tests.support.command import wait_until
from tests.support.model import call, chunk, say, turn

PRICES = """
    [models."openai-compatible/scripted"]
    input_price = 100
    output_price = 1000
"""
TURN_COST = 0.02
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="

KEEPER = '''
    def researcher():
        """Looks things up."""
        @use_tool
        def lookup(topic: str) -> str:
            return f"facts on {topic}"

    @agent
    def keeper():
        notes, set_notes = use_persistent_state("notes", [])
        use_subagent(researcher)

        @use_tool
        def note(text: str) -> str:
            set_notes(lambda old: [*old, text])
            return "noted"

        @use_tool
        def broken() -> str:
            raise ValueError("no luck")

        @use_tool
        def hang() -> str:
            pathlib.Path("hanging").touch()
            while pathlib.Path("hanging").exists():
                time.sleep(0.01)
            return "released"

        return f"data={use_initial_data()} notes={notes}"
'''


def script_delegation(model):
    """Reasoning, a tool, a subagent with a tool of its own, and a reply: five turns."""
    model.script(
        turn(
            chunk(reasoning_content="Let me think."), *call(("note", {"text": "a"}), text="First a note.").events[1:-3]
        ),
        call(("task", {"agent": "researcher", "prompt": "Find out about tides."})),
        call(("lookup", {"topic": "tides"})),
        say("The moon does it."),
        say("It is the moon."),
    )


def start_hanging(project, model, *arguments):
    """A run that stays inside a tool until `release`."""
    project.agent(KEEPER)
    model.script(call("hang", text="One moment."), say("done"))
    process = project.start("run", "agent.py", "-m", "wait for it", *arguments)
    wait_until((project.root / "hanging").exists)
    return process


def release(project):
    (project.root / "hanging").unlink()


def crash(project, model, *arguments):
    process = start_hanging(project, model, *arguments)
    process.kill()
    process.wait()
    release(project)


def send(id, message="hi", name="hello", **options):
    """One run in this process, however it ends."""
    try:
        return flue.run(flue.agent(name=name)(lambda: None), message, id=id, **options)
    except flue.FlueError as error:
        return error.result

import pytest

from tests.support.model import call, say
from tests.support.workspace import bash


@pytest.fixture
def perform(project, model):
    """Runs the real command on one turn of tool calls in a sandbox, and gives their results."""

    def perform(*calls, sandbox="local()", flags=(), env=None):
        project.agent(f"@agent\ndef worker():\n    use_sandbox({sandbox})\n")
        model.script(call(*calls), say("done"))
        perform.run = project.run(*flags, env=env)
        assert perform.run.reply == "done"
        return model.said("tool")

    return perform


@pytest.fixture
def shell(perform):
    def shell(*commands, sandbox="isolated()", **options):
        return perform(*map(bash, commands), sandbox=sandbox, **options)

    return shell


@pytest.fixture
def session(project, model):
    """Runs `flue code` on one command after another, and gives their results.

    A function among the steps is called between two commands, and stands for what the user does meanwhile.
    """

    def session(*steps, flags=(), **options):
        waiting = list(steps)

        def next_turn(request):
            while waiting and callable(waiting[0]):
                waiting.pop(0)()
            if not waiting:
                return say("done")
            step = waiting.pop(0)
            return call(bash(step) if isinstance(step, str) else step)

        model.script(next_turn)
        session.run = project.flue("code", "-m", "go", "--json", *flags, **options)
        assert session.run.reply == "done"
        return model.said("tool")

    return session

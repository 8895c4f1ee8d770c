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

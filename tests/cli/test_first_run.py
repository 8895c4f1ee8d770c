from tests.support.model import call, say


def test_the_reply_is_all_that_stdout_holds(project, model):
    model.script(say("Hello ", "there"))
    run = project.flue("run", "agent.py", "-m", "hi")
    assert (run.status, run.stdout) == (0, "Hello there\n")
    assert "Hello there" in run.stderr


def test_a_tool_is_called_and_the_conversation_continues(project, model):
    project.agent("""
        def add(a: int, b: int) -> int:
            return a + b

        @agent
        def sums():
            use_tool(add)
    """)
    model.script(call(("add", {"a": 2, "b": 3}), text="Let me see."), say("5"))
    assert project.run("--id", "c", message="2+3?").reply == "5"
    assert project.run("--id", "c", message="again").envelope["created"] is False
    assert (model.said("user"), model.said("tool")) == (["2+3?", "again"], ["5"])

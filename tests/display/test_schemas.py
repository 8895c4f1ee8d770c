import runpy
from typing import get_args

import pytest

from flue.events import Event, Settled
from tests.display.schemas import ENVELOPE, EVENT, FOLDER
from tests.history.scenes import KEEPER, script_delegation
from tests.support.command import REPOSITORY
from tests.support.model import call, refuse


def test_the_published_schemas_are_current():
    generated = runpy.run_path(str(REPOSITORY / "scripts/generate_schemas.py"))["schemas"]()
    published = {file.name: file.read_text() for file in FOLDER.iterdir()}
    assert published == generated, "run python scripts/generate_schemas.py"
    for validator in (ENVELOPE, EVENT):
        validator.check_schema(validator.schema)


def test_the_manual_names_every_event():
    manual = (REPOSITORY / "docs/reference/output.md").read_text()
    tags = [event.__struct_config__.tag for event in get_args(Event) if event is not Settled]
    assert [tag for tag in tags if f"| `{tag}` |" not in manual] == []


def test_a_run_with_a_subagent_validates(project, model):
    project.agent(KEEPER)
    script_delegation(model)
    events = project.flue("run", "agent.py", "-m", "why?", "-d", "event-stream").lines
    for event in events:
        EVENT.validate(event)
    assert {event["type"] for event in events if "parent" in event} >= {"prompted", "text_delta", "tool_finished"}


def test_a_run_with_a_retry_data_a_denial_and_a_result_validates(project, model):
    project.agent("""
        @agent
        def busy():
            use_result(int)
            write = use_data_writer("progress")
            use_agent_start(lambda: write(0))

            @use_tool
            def work(context: ToolContext) -> None:
                context.log("working")
                context.step("one", lambda: write(1))

            @use_tool
            def forbidden() -> None: ...
    """)
    model.script(refuse(503, "busy", retry_after="0"), call("work", "forbidden"), call(("finish", {"value": 7})))
    events = project.flue("run", "agent.py", "-m", "go", "-d", "event-stream", "--deny-tool", "forbidden").lines
    for event in events:
        EVENT.validate(event)
    assert {event["type"] for event in events} >= {"retrying", "data", "log", "step_finished", "changed"}
    assert events[-1].keys() >= {"result", "data", "denied"}


@pytest.mark.parametrize(
    "line",
    [
        {"type": "envelope", "outcome": "completed"},
        {"type": "envelope", "outcome": "error", "error": {"type": "unheard_of", "message": ""}},
        {"type": "text_delta", "text": 1},
        {"type": "unheard_of"},
    ],
)
def test_the_schemas_reject_what_flue_never_prints(line):
    assert not EVENT.is_valid(line)
    assert not ENVELOPE.is_valid(line)

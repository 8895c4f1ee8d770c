"""Whole agent files, run by the command."""

import json

import jsonschema
import pytest

from tests.support.model import call, say

RELEASE = '''
    from __future__ import annotations

    import enum
    from dataclasses import dataclass

    import flue


    class Bump(enum.StrEnum):
        PATCH = "patch"
        MINOR = "minor"


    @dataclass
    class Repository:
        name: str
        dry_run: bool = True


    @dataclass
    class Release:
        bump: Bump
        notes: list[str]


    def proofreader():
        """Corrects a text."""
        return f"Correct {flue.use_delivery().text!r}."


    @flue.agent(name="release-manager")
    def release():
        flue.use_model(temperature=0.25, max_tokens=500)
        flue.use_limits(max_turns=6)
        flue.use_result(Release)
        flue.use_subagent(proofreader)
        repository = flue.use_initial_data(Repository)
        stage, set_stage = flue.use_persistent_state("stage", "new")
        progress = flue.use_data_writer("progress")

        @flue.use_agent_start
        async def begin():
            progress(flue_id)

        @flue.use_agent_finish
        def insist():
            return None if stage == "tagged" else "Tag it first."

        @flue.use_tool
        @flue.tool(durable=True)
        def tag(bump: Bump, context: flue.ToolContext) -> Release:
            set_stage("tagged")
            progress(context.step("push", lambda: bump))
            return Release(bump, [])

        flue_id = flue.use_delivery().conversation_id
        flue.use_instruction(f"Stage: {stage}.")
        return f"Release {repository.name}."
'''


def test_the_hooks_work_together(project, model):
    project.write("agent.py", RELEASE)
    finish = call(("finish", {"bump": "minor", "notes": ["Faster."]}))
    task = call(("task", {"agent": "proofreader", "prompt": "Fastr."}))
    model.script(task, say("Faster."), finish, call(("tag", {"bump": "minor"})), finish)
    envelope = project.run("--id", "v2", "--data", '{"name": "kettle"}').envelope
    assert envelope["result"] == {"bump": "minor", "notes": ["Faster."]}
    assert (envelope["agent"], envelope["data"]) == ("release-manager", {"progress": ["v2", "minor"]})
    assert model.said("system", 1) == ["Correct 'Fastr.'."]
    assert model.said("system") == ["Release kettle.\n\nStage: tagged."]
    assert model.said("user") == ["hi", "Tag it first."]
    assert json.loads(model.said("tool")[-1]) == {"bump": "minor", "notes": []}
    assert model.requests[0]["temperature"] == 0.25


def test_plain_types_do_not_load_pydantic(project):
    project.agent("""
        import dataclasses, typing

        @dataclasses.dataclass
        class File:
            path: pathlib.Path

        def loaded(files: list[File], mode: typing.Literal["a", "b"] | None = None):
            return "pydantic" in sys.modules

        @agent
        def light():
            use_tool(loaded)
    """)
    assert project.run("--model", "flue/echo", message='/loaded {"files": [{"path": "a"}]}').reply == "false"


@pytest.mark.parametrize(
    ("source", "type", "words"),
    [
        ("@agent\nasync def a(): ...", "module_load_failed", "make it a plain `def`"),
        ("@agent('shift')\ndef a(): ...", "module_load_failed", "@agent(name='shift')"),
        ("use_model('flue/echo')", "module_load_failed", "outside a render"),
        ("@agent\ndef a(): use_persistent_state('n', 0)[1](1)", "agent_error", "inside a render"),
        ("@agent\ndef a(): use_tool(os.getcwd); use_tool(os.getcwd)", "agent_error", "duplicate tool name 'getcwd'"),
        ("@agent\ndef a(): use_subagent('reviewer')", "agent_error", "an agent is a function"),
        ("@agent\ndef a(): use_model(object())", "agent_error", "or a flue.Model"),
        ("@agent\ndef a(): use_model(context_window='128k')", "agent_error", "context_window must be a whole number"),
        ("@agent\ndef a(): use_persistent_state(1, 0)", "agent_error", "name is text"),
        ("@agent\ndef a(): use_result({'type': 'object'})", "agent_error", "`flue run --schema FILE`"),
    ],
)
def test_a_mistake_is_named_at_its_line(project, source, type, words):
    project.agent(source)
    message = project.run().error(type, "error")
    assert words in message and "agent.py:" in message


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "thing"}, "not a valid JSON Schema"),
        ({"$schema": []}, "not a valid JSON Schema"),
        ({"properties": {"a": {"$ref": "#/$defs/a"}}}, "not inside it"),
        ({"items": {"$ref": "other.json"}}, "not inside it"),
        ({"name": "verdict", "strict": True, "schema": {"type": "object"}}, "checks nothing"),
    ],
)
def test_a_broken_schema_is_refused_before_the_model_is_asked(project, model, schema, words):
    project.write("schema.json", json.dumps(schema))
    assert words in project.run("--schema", "schema.json").error("usage_error", "error")
    assert model.requests == []


def test_a_schemas_nearest_miss_is_told_to_the_model(project, model):
    size = {"anyOf": [{"type": "null"}, {"type": "object", "properties": {"kb": {"minimum": 1}}}]}
    project.write(
        "schema.json", json.dumps({"properties": {"size": {"$ref": "#/$defs/size"}}, "$defs": {"size": size}})
    )
    model.script(call(("finish", {"size": {"kb": 0}})), call(("finish", {"size": {"kb": 1}})))
    assert project.run("--schema", "schema.json").envelope["result"] == {"size": {"kb": 1}}
    assert "less than the minimum of 1 - at `$.size.kb`" in model.said("tool")[0]


def test_a_schemas_multiples_are_decimal_and_its_references_hold_in_the_request(project, model):
    price = {"type": "number", "multipleOf": 0.01}
    items = {"properties": {"net": price, "gross": {"$ref": "#/items/properties/net"}, "parts": {"$ref": "#"}}}
    project.write("schema.json", json.dumps({"type": "array", "items": items}))
    good, bad = ({"value": [{"gross": gross, "parts": []}]} for gross in (19.99, 19.995))
    model.script(call(("finish", bad)), call(("finish", good)))
    assert project.run("--schema", "schema.json").envelope["result"] == good["value"]
    offered = jsonschema.Draft202012Validator(model.tools()["finish"]["parameters"])
    assert offered.is_valid({"value": [{"gross": 0, "parts": []}]}) and not offered.is_valid({"value": [{"gross": ""}]})


POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}


@pytest.mark.parametrize(
    ("schema", "parameter"),
    [
        ({"$ref": "#/definitions/point", "definitions": {"point": POINT}}, "x"),
        (POINT | {"anyOf": [{"maxProperties": 1}]}, "value"),
    ],
    ids=["behind a reference", "with alternatives"],
)
def test_an_objects_fields_are_accepted_however_its_schema_is_written(project, model, schema, parameter):
    project.write("schema.json", json.dumps(schema))
    model.script(call(("finish", {"x": "wrong"})), call(("finish", {"x": 1})))
    assert project.run("--schema", "schema.json").envelope["result"] == {"x": 1}
    assert list(model.tools()["finish"]["parameters"]["properties"]) == [parameter]

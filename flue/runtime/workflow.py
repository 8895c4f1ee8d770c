"""Driving a workflow: one call of its function, whose nested runs and steps are stored."""

from typing import Any

from flue._util.text import fix_surrogates, json_copy
from flue.authoring.workflow import Workflow
from flue.errors import FlueError
from flue.events import Changed, Returned
from flue.runtime.callbacks import failure_of
from flue.runtime.results import hand_over_value
from flue.runtime.run import AgentRun
from flue.runtime.scope import Scope


async def run_workflow(agent_run: AgentRun) -> None:
    workflow = agent_run.agent
    assert isinstance(workflow, Workflow)
    if agent_run.history.progress.returned:  # an earlier process died just before it could report
        return
    state = agent_run.inputs.state
    submitted = agent_run.run.conversation.submitted
    # The id is the same for every attempt at one message, so that a repeat finds what was stored under it.
    call_id = agent_run.id or (submitted.submission_id if submitted else "")
    try:
        with state.transaction() as transaction:
            scope = Scope(
                agent_run, call_id, transaction, parent=agent_run.id, resumable=True, neighbours=[workflow.injected]
            )
            async with scope:
                value = await workflow.call(agent_run.inputs, scope)
    except BaseException as error:
        raise failure_of(agent_run, f"the workflow {workflow.name} failed", error) from error
    agent_run.run.raise_if_failed()
    if changes := state.commit(transaction):
        await agent_run.record(Changed(changes))
    await agent_run.record(_returned(agent_run, value))


def _returned(agent_run: AgentRun, value: Any) -> Returned:
    name = agent_run.agent.name
    schema = agent_run.result_override
    if isinstance(value, str | None) and not schema:
        return Returned(fix_surrogates(value or ""))
    try:
        as_json = json_copy(value)
    except (TypeError, ValueError, RecursionError) as error:
        message = f"the workflow {name} returned a value that cannot be stored: {error}. Return text or a JSON value"
        raise FlueError("agent_error", message) from None
    # A pydantic model was validated when it was made, unlike a dataclass or a number.
    if not schema or (type(value) is schema.type and hasattr(value, "model_validate")):
        agent_run.typed_result = value
        return Returned(value=as_json)
    try:
        handover = hand_over_value(schema, as_json)
    except ValueError as error:
        raise FlueError("result_invalid", f"what the workflow {name} returned does not fit: {error}") from None
    agent_run.typed_result = handover.typed
    return Returned(value=handover.json)

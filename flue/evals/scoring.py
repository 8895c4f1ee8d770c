"""Running the scorers on one result.

They run as the steps of a workflow. So a judge that a scorer calls with `flue.run` joins the eval's store, budget and
recording, and with a key neither a finished scorer nor a finished judge runs twice.
"""

import json
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from flue._util.concurrency import invoke
from flue._util.text import digest, one_line
from flue.authoring.context import ToolContext
from flue.authoring.render import Limits
from flue.authoring.workflow import Workflow
from flue.batch.line_runner import Finish, LineRunner
from flue.envelope import Problem, Result
from flue.errors import FlueError, option, user_code_error
from flue.evals.scorer import Case, Scorer
from flue.runtime.options import RunInput
from flue.runtime.run import DRY_RUN

WORKFLOW_NAME = "scorers"


class Scoring(Struct, frozen=True):
    """The scorers of an eval, and where they run."""

    scorers: Sequence[Scorer]
    runner: LineRunner
    key: str | None
    code_digest: str

    async def score(self, result: Result[Any], case: Case, *, is_dry_run: bool) -> Finish:
        """The envelope's result maps each scorer's name to its score, and its usage is that of the judges."""
        failures: list[FlueError] = []

        async def score_all(message: str, context: ToolContext) -> dict[str, float]:
            scores = {}
            for scorer in self.scorers:
                try:
                    scores[scorer.name] = await context.step(scorer.name, partial(_score, scorer, result, case))
                except FlueError as error:
                    failures.append(error)
                    raise
            return scores

        # The variant's model, thinking, schema and turns are not meant for a judge.
        options = replace(
            self.runner.options,
            model=DRY_RUN if is_dry_run else None,
            thinking=None,
            result=None,
            typed=False,
            limits=Limits(timeout=self.runner.options.limits.timeout),
        )
        runner = self.runner.for_agent(Workflow(score_all, WORKFLOW_NAME))
        finish = await runner.run(self._input(result, case), options)
        problem = finish.envelope.error
        if problem is None:
            return finish
        # The error must speak of the scorers, and not of the workflow, which the user has not written.
        if failures and problem.type == "agent_error":
            problem = Problem.of(failures[0])
        elif problem.type == "submission_timeout":
            problem = replace(problem, message=f"the scorers took too long; check them, or raise {option('timeout')}")
        return replace(finish, envelope=replace(finish.envelope, error=problem))

    def _input(self, result: Result[Any], case: Case) -> RunInput:
        message = f"Score the run {result.id} of {result.agent}."
        if self.key is None:
            return RunInput(message=message)
        row = json.dumps([case.expected, case.meta, case.id], sort_keys=True)
        names = [scorer.name for scorer in self.scorers]
        name = f"{self.key[:64]}-{digest([result.submission_id, row, names, self.code_digest])[:24]}"
        return RunInput(message=message, id=name, key=name, batch_key=self.key)


async def _score(scorer: Scorer, result: Result[Any], case: Case) -> float:
    try:
        value = await invoke(scorer.function, result, case)
    except (Exception, SystemExit) as error:
        raise user_code_error("agent_error", f"the scorer {scorer.name} failed", error) from error
    if getattr(value, "shape", None) == ():  # a NumPy scalar
        value = value.item()
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        problem = f"the scorer {scorer.name} returned {one_line(repr(value), 80)}"
        raise FlueError("agent_error", f"{problem}; return a bool, or a number from 0 to 1")
    return float(value)

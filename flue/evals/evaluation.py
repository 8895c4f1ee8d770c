"""The lines of an eval's batch: one for each case, variant and repeat. Each is run, and then scored."""

from collections.abc import AsyncGenerator, Awaitable, Iterator, Sequence
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from flue._util.text import cap, digest
from flue.authoring.agent import Agent
from flue.batch.lanes import RunLine, current_line
from flue.batch.line_runner import Finish
from flue.batch.lines import Line
from flue.envelope import Envelope, Problem, Result, Usage
from flue.errors import FlueError
from flue.evals.cases import CaseRow
from flue.evals.matching import expected_in_cell, hint_for_mismatch, matches
from flue.evals.results import CaseResult, RunResult
from flue.evals.scoring import Scoring
from flue.evals.spool import Spool
from flue.evals.statistics import mean
from flue.interfaces.model import Thinking
from flue.messages import Attachment
from flue.runner.submission import as_result, result_from_log
from flue.runtime.conversation import Conversation
from flue.runtime.middleware.limits import Budget
from flue.runtime.options import RunInput
from flue.runtime.run import DRY_RUN

_REPLY_BYTES = 2**14  # the store has the whole of a longer reply


class Variant(Struct, frozen=True):
    agent: Agent
    model: str | None
    """None leaves the choice to the agent."""
    thinking: Thinking | None

    @property
    def name(self) -> str:
        return " · ".join(filter(None, [self.agent.name, self.model]))


class Services(Struct, frozen=True):
    """What an eval's lines run on."""

    runners: Sequence[RunLine]
    """One for each variant."""
    scoring: Scoring | None
    budget: Budget | None


class Evaluation:
    """The lines are numbered case by case, so an eval that is cut short has run every variant on the same cases."""

    def __init__(self, cases: Spool[CaseRow], variants: Sequence[Variant], repeat: int, key: str | None) -> None:
        self.cases = cases
        self.variants = variants
        self.repeat = repeat
        self._key = key
        self._runs = Spool(RunResult)
        self._input_lines = [row.case.line for row in cases]
        self._runs_per_case = repeat * len(variants)

    def total(self) -> int:
        return len(self.cases) * self._runs_per_case

    def label(self, number: int) -> str:
        case_index, variant_index, _ = self._place(number)
        return f"line {self._input_lines[case_index]} · {self.variants[variant_index].name}"

    async def lines(self, attachments: tuple[Attachment, ...]) -> AsyncGenerator[Line]:
        for number in range(self.total()):
            case_index, variant_index, repeat = self._place(number)
            row = self.cases[case_index]
            name = None
            if self._key is not None:
                variant = self.variants[variant_index]
                identity = digest(
                    [self._key, row.question, variant.agent.name, variant.model, variant.thinking, repeat]
                )
                name = f"{self._key[:64]}-{identity[:24]}"
            input = RunInput(
                message=row.case.message,
                attachments=attachments,
                data=UNSET if row.case.data is None else row.case.data,
                id=name,
                key=name,
                batch_key=self._key or "",
            )
            yield Line(number, input)

    async def run_line(self, services: Services, input: RunInput) -> Finish:
        """Gives what the progress bar counts: the cost of the run and its judges, and the error of either."""
        number = current_line.get().number
        case_index, variant_index, repeat = self._place(number)
        finish = await _attempt(services.runners[variant_index](input))
        envelope = finish.envelope
        scored = None
        if envelope.outcome == "completed":
            variant = self.variants[variant_index]
            scored = await _attempt(_score(envelope, self.cases[case_index], variant, services.scoring))
        scores = scored.envelope if scored else None
        self._runs[number] = _run_result(variant_index, repeat, envelope, scores, services.budget)
        return _combined(finish, scored) if scored else finish

    def results(self) -> Iterator[CaseResult]:
        """Every case with its runs, once all the lines have ended."""
        for index, row in enumerate(self.cases):
            first = index * self._runs_per_case
            runs = [self._runs[number] for number in range(first, first + self._runs_per_case)]
            yield CaseResult.of(row, runs, len(self.variants))

    def _place(self, number: int) -> tuple[int, int, int]:
        """A line's case, variant and repeat, each counted from 0."""
        case_index, within_case = divmod(number, self._runs_per_case)
        repeat, variant_index = divmod(within_case, len(self.variants))
        return case_index, variant_index, repeat


async def _attempt(work: Awaitable[Finish]) -> Finish:
    try:
        return await work
    except Exception as error:
        return Finish(Envelope.unadmitted(error))


async def _score(envelope: Envelope, row: CaseRow, variant: Variant, scoring: Scoring | None) -> Finish:
    if isinstance(envelope, Result):
        result = envelope
    elif scoring:
        result = await _result_from_store(envelope, variant.agent, scoring)
    else:
        result = as_result(envelope, None if envelope.result is UNSET else envelope.result, [])
    case = row.case
    if row.is_from_table and case.expected is not None and result.result is not None:
        case = replace(case, expected=expected_in_cell(case.expected, result.result))
    if scoring:
        return await scoring.score(result, case, is_dry_run=DRY_RUN in (variant.model, envelope.model))
    is_match = matches(result, case.expected)
    notice = None if is_match else hint_for_mismatch(result, case.expected)
    return Finish(Envelope(outcome="completed", result={"expected": float(is_match)}), notice=notice)


async def _result_from_store(envelope: Envelope, agent: Agent, scoring: Scoring) -> Result[Any]:
    """A worker sends only the envelope. The run's calls and the type of its result come from the shared store."""
    store = scoring.runner.store
    row = await store.find(agent.name, envelope.id or "")
    if row is None:
        raise FlueError("store_unavailable", f"the run is not in {store.location}; give the workers the same --db")
    records = await store.records(row, 0)
    return result_from_log(Conversation(store, row), records, envelope, agent, scoring.runner.options.result)


def _run_result(
    variant: int, repeat: int, envelope: Envelope, scored: Envelope | None, budget: Budget | None
) -> RunResult:
    usage = envelope.usage or Usage(cost=0.0)
    run = RunResult(
        variant=variant,
        repeat=repeat + 1,
        id=envelope.id,
        model=envelope.model,
        status="failed",
        score=0.0,
        reply=None if envelope.error else cap(envelope.reply, _REPLY_BYTES),
        cost=usage.cost,
        judge_cost=scored.usage.cost if scored and scored.usage else 0.0,
        seconds=usage.seconds,
    )
    if scored and not scored.error:
        return replace(run, status="scored", score=mean(list(scored.result.values())), scores=scored.result)
    problem = (scored or envelope).error
    assert problem
    run = replace(run, error=Problem(problem.message, problem.type))
    if problem.type == "limit_exceeded" and budget and budget.is_exhausted:
        return replace(run, status="cut_short", score=None)
    return replace(run, status="scorer_error") if scored else run


def _combined(run: Finish, scored: Finish) -> Finish:
    paid_now = [finish.envelope.usage for finish in (run, scored) if finish.ran and finish.envelope.usage]
    envelope = Envelope(
        outcome="failed" if scored.envelope.outcome == "error" else scored.envelope.outcome,
        error=scored.envelope.error,
        usage=sum(paid_now, Usage(cost=0.0)),
    )
    unaudited = run.unaudited or scored.unaudited
    return Finish(envelope, run.ran or scored.ran, unaudited, outdated=run.outdated, notice=scored.notice)

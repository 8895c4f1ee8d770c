"""From flags to a finished eval."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flue._util.text import digest, printable
from flue.authoring.render import Delivery, Inputs, render
from flue.authoring.state import State
from flue.batch.binding import Binding, changed_since
from flue.batch.lanes import Lanes, RunLine
from flue.batch.line_runner import LineRunner, Note, make_room
from flue.batch.lines import Line, Reader
from flue.batch.report import Report
from flue.batch.source import Source
from flue.cli import batching, lifetime, session
from flue.cli.console import console
from flue.cli.options import Flags
from flue.display.terminal import defuse
from flue.errors import FlueError
from flue.evals.baseline import Identity, pair_by_message, read_baseline, require_shared_case
from flue.evals.cases import read_cases
from flue.evals.evaluation import Evaluation, Services, Variant
from flue.evals.formats.text import json_report, variant_table
from flue.evals.results import Summary
from flue.evals.scorer import Case, Scorer, scorers_in
from flue.evals.scoring import Scoring
from flue.evals.sources import agent_digest, scoring_digest
from flue.evals.summary import gaps_in_baseline, summarize
from flue.project.config import Project
from flue.project.loader import import_file
from flue.project.trust import require_trust
from flue.runner.keys import terms_of
from flue.runtime.options import checked_name

_ALL_ATTEMPTS = 1000


class Plan(Struct, frozen=True, kw_only=True):
    """The flags that are particular to `flue eval`."""

    path: Path
    input: Path
    template: str | None
    names: tuple[str, ...]
    models: tuple[str, ...]
    repeat: int
    scorers: Path | None
    min_score: float | None
    baseline: Path | None
    html: Path | None
    junit: Path | None
    concurrency: int | None
    keep_completed: bool
    temporal: str | None
    task_queue: str | None


def evaluate(plan: Plan, flags: Flags) -> int:
    """Run the eval, write its reports, and give the exit status."""
    checked_name("--key", flags.key)
    if plan.temporal is not None:
        batching.require_temporal()
    # The paths are made absolute first, because importing the agent may change the current folder.
    html = _writable(plan.html, "--html", [plan.path, plan.input, plan.scorers, plan.baseline])
    junit = _writable(plan.junit, "--junit", [plan.path, plan.input, plan.scorers, plan.baseline, html])
    baseline = read_baseline(plan.baseline) if plan.baseline else None
    source = Source(plan.input)
    if source.is_terminal:
        raise FlueError("usage_error", "an eval needs cases; give a file of them as --input")
    attachments = session.read_attachments(flags)
    setup = _Setup(plan, flags)
    reader = Reader(source, None, (), plan.template)

    async def run() -> Evaluation:
        cases = await read_cases(reader, has_template=plan.template is not None, needs_expected=not setup.scorers)
        if baseline:
            if plan.template is not None:
                pair_by_message(baseline, cases)
            require_shared_case(baseline, cases)
            if faults := baseline.faults_for([setup.identity(variant, cases[0].case) for variant in setup.variants]):
                raise FlueError("usage_error", faults[0])
        evaluation = Evaluation(cases, setup.variants, plan.repeat, flags.key)
        progress = batching.make_progress(reader, flags, evaluation.total)
        progress.label = evaluation.label
        async with AsyncExitStack() as stack:
            with progress.shown():
                services = await setup.open(stack, progress.note)
                lanes = Lanes(partial(evaluation.run_line, services), Report(_Unprinted(), progress), setup.concurrency)
                await lanes.drive(evaluation.lines(attachments))
        # The check at the start looks at one run of each variant, and instructions may differ from case to case.
        if progress.outdated and flags.key is not None and not plan.keep_completed:
            raise changed_since(flags.key, "the agent's instructions have")
        return evaluation

    make_room(setup.concurrency)
    try:
        evaluation = lifetime.run_async(run())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    summary = summarize(evaluation, plan.min_score, baseline)
    if baseline:
        for gap in gaps_in_baseline(summary.variants):
            console.note(gap)
    if html:
        from flue.evals.formats.page import html_report

        _save(html, html_report(summary, evaluation.results(), source.name))
    if junit:
        from flue.evals.formats.junit import junit_report

        _save(junit, junit_report(summary, evaluation.results))
    _print(summary, evaluation, flags)
    return console.exit_status(1 if summary.problems else 0)


class _Setup:
    """The user's agents and scorers, and the means to run them."""

    def __init__(self, plan: Plan, flags: Flags) -> None:
        self._plan = plan
        self._flags = flags
        self.concurrency = plan.concurrency or (100 if plan.temporal else 1 if flags.approval == "ask" else 8)
        path = plan.path.absolute()
        code = [path, *([plan.scorers.absolute()] if plan.scorers else [])]
        self._project, _ = session.enter_project(flags, agent_file=plan.path)
        require_trust(self._project.root, code, grant=flags.trust)
        options = session.make_options(flags, self._project, protected=tuple(code))
        # These files hold the expected answers, which an agent with a workspace could otherwise look up.
        answers = [file.resolve() for file in (plan.input, plan.baseline, plan.html, plan.junit) if file]
        hidden = (*options.hidden, *filter(Path.is_file, answers))
        # A run that is resumed reports what all its attempts have cost, or its variant would look cheaper than it is.
        self._options = replace(options, hidden=hidden, typed=True, earlier_attempts=_ALL_ATTEMPTS)

        names: list[str | None] = list(dict.fromkeys(plan.names))
        models: list[str | None] = list(dict.fromkeys(model.strip() for model in plan.models))
        agents = [session.import_agent(path, name, self._project, options) for name in names or [None]]
        self.variants = [Variant(agent, model, flags.thinking) for agent in agents for model in models or [None]]
        self.scorers = _load_scorers(code, self._project)
        self._code_digest = scoring_digest()
        self._agent_digest = "" if flags.key is None else agent_digest(path, [scorer.name for scorer in self.scorers])

    def identity(self, variant: Variant, case: Case) -> Identity:
        """The variant's agent, and its model if that can be known before it runs."""
        model = variant.model
        if model is None and self._plan.temporal is None and not variant.agent.is_workflow:
            with suppress(FlueError):  # the runs report this themselves
                spec = render(variant.agent, Inputs(Delivery(case.message, (), "eval"), State({}), case.data))
                model = terms_of(spec, self._options, self._project, None).model or None
        return Identity(variant.agent.name, model)

    def _binding(self, variant: Variant) -> Binding | None:
        if self._flags.key is None:
            return None
        name = digest([variant.model, variant.thinking])
        return Binding(self._flags.key, self._agent_digest, self._plan.keep_completed, variant=name)

    async def open(self, stack: AsyncExitStack, note: Note) -> Services:
        local = batching.line_runner(self.variants[0].agent, self._project, self._options, self._flags, note)
        if self.scorers or self._plan.temporal is None:
            await stack.enter_async_context(local)
        if self._plan.temporal is None:
            runners = [await self._run_here(variant, local) for variant in self.variants]
        else:
            runners = [await self._run_on_workers(variant, stack, note) for variant in self.variants]
        scoring = Scoring(self.scorers, local, self._flags.key, self._code_digest) if self.scorers else None
        return Services(runners, scoring, local.budget)

    async def _run_here(self, variant: Variant, shared: LineRunner) -> RunLine:
        runner = shared.for_agent(variant.agent)
        options = replace(runner.options, model=variant.model)
        if binding := self._binding(variant):
            await runner.bindings.check(binding, options)
        return partial(runner.run, options=options, binding=binding)

    async def _run_on_workers(self, variant: Variant, stack: AsyncExitStack, note: Note) -> RunLine:
        from flue.cli.distributed import temporal_opener

        plan = self._plan
        assert plan.temporal is not None
        if self.scorers and not (self._flags.db or os.environ.get("FLUE_DB") or self._project.config.db):
            raise FlueError("usage_error", "scorers read each run from the workers' store; name that store with --db")
        flags = replace(self._flags, model=variant.model)
        opener = temporal_opener(
            variant.agent, self._project, self._options, flags, self._binding(variant), plan.temporal, plan.task_queue
        )
        return await stack.enter_async_context(opener(note))


def _load_scorers(files: Sequence[Path], project: Project) -> list[Scorer]:
    """`files` is the agent file, and perhaps that of --scorers, which wins where names clash."""
    agent_file, *scorer_files = files
    scorers = scorers_in(import_file(agent_file, project.root))
    for file in scorer_files:
        if not file.is_file():
            raise FlueError("module_not_found", f"no such file: {file}. Give --scorers the path of a Python file")
        if not (found := scorers_in(import_file(file, project.root))):
            raise FlueError("usage_error", f"{file} has no scorer; put @scorer above a function of (result, case)")
        scorers |= found
    return list(scorers.values())


class _Unprinted:
    """An eval prints its report, and not the envelope of each line."""

    def expect(self, line: Line) -> None:
        pass

    def write(self, text: str, numbers: Sequence[int]) -> bool:
        return True


def _writable(path: Path | None, flag: str, other_files: Iterable[Path | None]) -> Path | None:
    """Check a report's path before any run is paid for, and make it absolute."""
    if path is None:
        return None
    nearest = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    is_right_kind = not nearest.is_dir() if path.exists() else nearest.is_dir()
    if str(path) == "-" or not (is_right_kind and os.access(nearest, os.W_OK)):
        raise FlueError("usage_error", f"{path} is not a file that can be written; give {flag} another path")
    if any(other and other.resolve() == path.resolve() for other in other_files):
        raise FlueError("usage_error", f"{flag} would overwrite {path}, which the eval also uses; give another path")
    return path.absolute()


def _save(path: Path, pieces: Iterable[str]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as file:
            file.writelines(pieces)
    except OSError as error:
        console.lose_output(f"{path} could not be written: {error.strerror}")


def _print(summary: Summary, evaluation: Evaluation, flags: Flags) -> None:
    for piece in json_report(summary, evaluation.results()) if flags.json else [variant_table(summary.variants)]:
        console.out(piece)
    for problem in summary.problems:
        console.err(f"✗ {defuse(printable(problem))}\n")

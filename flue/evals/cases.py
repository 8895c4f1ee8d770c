"""Reading every case before any model is called, since a score over part of the input would mislead."""

import json
from collections import Counter
from contextlib import aclosing
from typing import Any

from msgspec import UNSET, Struct

from flue._util.text import digest
from flue.batch.lines import Line, Reader
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.evals.scorer import Case
from flue.evals.spool import Spool


class CaseRow(Struct, frozen=True):
    case: Case
    is_from_table: bool
    question: str
    """A digest of what the agent is given. With a key, it names the case's runs."""
    fingerprint: str
    """A digest by which the case is found in a baseline."""


async def read_cases(reader: Reader, *, has_template: bool, needs_expected: bool) -> Spool[CaseRow]:
    cases = Spool(CaseRow)
    occurrences: Counter[str] = Counter()

    def unique_digest(*content: Any) -> str:
        """Equal rows are told apart by their order, so adding or moving other rows changes nothing."""
        name = digest(json.dumps(content, sort_keys=True))
        occurrences[name] += 1
        return digest([name, occurrences[name]])[:16]

    async with aclosing(reader.lines()) as lines:
        async for line in lines:
            case = _case(line, reader.source.name, needs_expected)
            question = unique_digest("question", case.message, case.data)
            # The template is a prompt under test, so a case stays the same case when the template is edited.
            fingerprint = unique_digest("case", case.meta if has_template else case.message, case.data, case.expected)
            cases[len(cases)] = CaseRow(case, line.is_from_table, question, fingerprint)
    if not cases:
        raise FlueError("usage_error", f"{reader.source.name} holds no case; give a file of cases as --input")
    return cases


def _case(line: Line, source: str, needs_expected: bool) -> Case:
    place = f"line {line.number} of {source}"
    if isinstance(line.work, Envelope):
        assert line.work.error
        raise FlueError("usage_error", f"{place} is not a case: {line.work.error.message}")
    if needs_expected and line.expected is UNSET:
        raise FlueError("usage_error", f'{place} has no "expected" to compare with; add it, or write a @scorer')
    return Case(
        message=line.work.message,
        expected=_or_none(line.expected),
        meta=_or_none(line.meta),
        data=_or_none(line.work.data),
        id=line.work.id,
        line=line.number,
    )


def _or_none(value: Any) -> Any:
    return None if value is UNSET else value

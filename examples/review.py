"""Reviews a diff against the code around it, and ends in a verdict that a script can act on.

git diff main | flue run examples/review.py -m "Review this change." --attach-file - | jq -e .approve
"""

from dataclasses import dataclass
from typing import Literal

from flue import agent, local, use_result, use_sandbox


@dataclass
class Finding:
    path: str
    line: int
    severity: Literal["blocker", "suggestion"]
    problem: str


@dataclass
class Verdict:
    approve: bool
    summary: str
    findings: list[Finding]

    def __post_init__(self) -> None:
        # The model is told this, and tries again.
        if self.approve and any(finding.severity == "blocker" for finding in self.findings):
            raise ValueError("a change with a blocker cannot be approved")


@agent
def review() -> str:
    # A diff may come from anyone, so the reviewer gets no tool that changes or runs anything.
    use_sandbox(local(), tools=["read", "grep", "glob"])
    use_result(Verdict)
    return (
        "Review the attached diff. Read the changed files and their callers before you judge."
        " Report bugs, security holes and missing tests, not matters of taste."
        " A blocker is something that you can show will go wrong."
    )

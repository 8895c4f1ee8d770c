"""A workflow that fans out: one draft for each change, in parallel, and then one edit of them all.

flue run examples/release_notes.py -m "For end users." --id v2 --key first --data '{"changes": ["Fix login"]}'

After a crash, the same command pays for no finished draft again, and publishes once.
"""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import flue
from flue import ToolContext, workflow


@dataclass
class Release:
    changes: list[str]


@dataclass
class Notes:
    title: str
    body: str


def writer() -> str:
    return "Describe this change in one sentence that a user understands."


def editor() -> str:
    return "Turn these drafts into release notes. The first line says who they are for."


@workflow
async def release_notes(message: str, data: Release, context: ToolContext) -> Notes:
    drafts = await asyncio.gather(*[flue.arun(writer, change) for change in data.changes])
    edited = await flue.arun(editor, "\n".join([message, *(draft.reply for draft in drafts)]), result=Notes)
    notes = edited.result
    await context.step("publish", lambda: Path("RELEASE.md").write_text(f"# {notes.title}\n\n{notes.body}\n"))
    return notes

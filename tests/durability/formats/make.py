"""Writes the fixture of the current format, before its first release: python -m tests.durability.formats.make

A released fixture is never made again. It holds every kind of record and a run that died inside a durable tool.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from flue.store.schema import MIGRATIONS
from tests.support.command import Project
from tests.support.model import ScriptedServer, call, chunk, refuse, say, turn

HERE = Path(__file__).parent
PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010800000000"
    "3a7e9b550000000a49444154789c636000000002000148afa4710000000049454e44ae426082"
)
AGENT = """
    def helper():
        "Helps."

    @agent
    def keeper():
        use_model(context_window=2000)
        notes, set_notes = use_persistent_state("notes", [])
        report = use_data_writer("report")
        use_subagent(helper)
        use_agent_start(lambda: report("started"))

        @use_tool
        def note(text: str) -> str:
            set_notes(lambda old: [*old, text])
            return "noted"

        @use_tool
        @tool(durable=True)
        def ship(context: ToolContext) -> str:
            packed = context.step("pack", lambda: os.environ["PACKER"])
            if "DIE" in os.environ:
                os.kill(os.getpid(), 9)
            return f"packed by {packed}"

        return f"{use_initial_data()} {notes}"
"""
# Records that only a harness makes, written as it would.
HARNESS = """
    import asyncio, pathlib
    from flue.envelope import HarnessInfo
    from flue.events import *
    from flue.messages import Text, UserMessage
    from flue.project.config import Project
    from flue.runtime.journal import Journal
    from flue.store.opening import open_store
    from flue.store.store import Conversation, Submission

    async def main():
        async with open_store(Project(pathlib.Path.cwd())) as store:
            journal = Journal(store, Conversation("inst_" + "0" * 26, "harness", "keeper"), lambda event: None)
            id = "sub_" + "0" * 26
            await journal.admit(Submission(id, "harness"), Submitted(id, UserMessage((Text("Go."),))))
            await journal.record(HarnessConnected(HarnessInfo("harness", "1.0", "session")))
            await journal.record(Planned([PlanStep("Edit.", "completed")]))
            await journal.record(FilesChanged(["a.txt"]))
            await journal.settle(journal.envelope(None))

    asyncio.run(main())
"""


def converse(project, model):
    notes = [("note", {"text": text}) for text in ("café", "thé")]
    model.script(call(*notes, ("task", {"agent": "helper", "prompt": "Help."})), say("Helped."))
    assert project.run("--id", "plain", "--key", "k", "--data", '{"issue": 7}', message="Take a note.").status == 0

    full = {"prompt_tokens": 1900, "completion_tokens": 1}
    model.script(call(("note", {"text": "early"})), say("Long.", usage=full), say("The summary."), say("Short."))
    assert [project.run("--id", "compacted", message=text).status for text in ("word " * 450, "Next.")] == [0, 0]

    project.write("pixel.png", PIXEL)
    model.script(
        refuse(400, "invalid image"), turn(chunk(reasoning_content="Hm."), chunk(content="Cut"), finish="length")
    )
    project.run("--id", "failed", "--attach-image", "pixel.png", message="Look.").error("output_truncated")

    model.script(call("ship", ("note", {"text": "never"})))
    assert project.run("--id", "killed", message="Ship it.", env={"PACKER": "format", "DIE": "1"}).status == -9
    subprocess.run(
        [sys.executable, project.write("harness.py", HARNESS)], cwd=project.root, env=project.env, check=True
    )


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedServer() as model:
        project = Project(Path(folder), Path(folder), model.url)
        project.agent(AGENT)
        converse(project, model)
        with closing(sqlite3.connect(project.root / ".flue_cache/run.db")) as store:
            dump = "\n".join(store.iterdump()) + "\n"
    assert not any(local in dump for local in (folder, os.getcwd(), sys.prefix, "127.0.0.1"))
    (HERE / f"format-{len(MIGRATIONS)}.sql").write_text(dump, encoding="utf-8")


if __name__ == "__main__":
    main()

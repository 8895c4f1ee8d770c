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
        use_model(context_window=100_000 if "ROOMY" in os.environ else 2000)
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
# Agents for what format 2 added.
LATER_AGENTS = """
    import flue

    @agent
    def clerk():
        ledger, set_ledger = use_persistent_state("ledger", {"refunds": [], "note": "x" * 200})

        @use_agent_start
        def screen():
            if "STOP" in os.environ:
                raise Stop("Not allowed.")

        @use_tool
        @tool(approval=True)
        def refund(amount: int) -> str:
            set_ledger(lambda old: old | {"refunds": [*old["refunds"], amount]})
            return "refunded"

        return f"Refunds: {ledger['refunds']}"

    @workflow
    def digest(message: str) -> str:
        return flue.run(clerk, message).message.upper()
"""
# Records that only a harness makes, written as it would.
HARNESS = """
    import asyncio, pathlib
    from flue.envelope import HarnessInfo
    from flue.events import *
    from flue.messages import Text, UserMessage
    from flue.project.config import Project
    from flue.runtime.conversation import Conversation
    from flue.store import store as rows
    from flue.store.opening import open_store

    async def main():
        async with open_store(Project(pathlib.Path.cwd())) as store:
            row = rows.Conversation("inst_" + "0" * 26, "harness", "keeper")
            conversation = Conversation(store, row, lambda event: None)
            id = "sub_" + "0" * 26
            await conversation.admit(rows.Submission(id, "harness"), Submitted(id, UserMessage((Text("Go."),))))
            await conversation.record(HarnessConnected(HarnessInfo("harness", "1.0", "session")))
            await conversation.record(Planned([PlanStep("Edit.", "completed")]))
            await conversation.record(FilesChanged(["a.txt"]))
            await conversation.settle(Settled(conversation.envelope(None)))

    asyncio.run(main())
"""


def run_later(project, name, *flags, **options):
    return project.flue("run", "later.py", "--name", name, "--json", *flags, **options)


def converse(project, model):
    notes = [("note", {"text": text}) for text in ("café", "thé")]
    model.script(call(*notes, ("task", {"agent": "helper", "prompt": "Help."})), say("Helped."))
    assert project.run("--id", "plain", "--key", "k", "--data", '{"issue": 7}', message="Take a note.").status == 0

    full = {"prompt_tokens": 1900, "completion_tokens": 1}
    model.script(call(("note", {"text": "early"})), say("Long.", usage=full), say("The summary."), say("Short."))
    assert [project.run("--id", "compacted", message=text).status for text in ("word " * 450, "Next.")] == [0, 0]

    project.write("pixel.png", PIXEL)
    model.script(refuse(401, "no"))
    assert project.run("--id", "failed", "--attach-image", "pixel.png", message="Look.").status == 1
    model.script(
        refuse(400, "invalid image"), turn(chunk(reasoning_content="Hm."), chunk(content="Cut"), finish="length")
    )
    project.run("--id", "failed", message="Again.", env={"ROOMY": "1"}).error("output_truncated")

    model.script(call("ship", ("note", {"text": "never"})))
    assert project.run("--id", "killed", message="Ship it.", env={"PACKER": "format", "DIE": "1"}).status == -9
    subprocess.run(
        [sys.executable, project.write("harness.py", HARNESS)], cwd=project.root, env=project.env, check=True
    )


def converse_later(project, model):
    project.agent(LATER_AGENTS, "later.py")
    model.script(*(call(("refund", {"amount": amount})) for amount in (1, 2, 3)))
    run_later(project, "clerk", "--id", "waiting", "-m", "Refund three orders.").error("approval_unavailable")
    for _ in range(2):
        run_later(project, "clerk", "--id", "waiting", "--approve", "all").error("approval_unavailable")
    run_later(project, "clerk", "--id", "stopped", "-m", "Forbidden.", env={"STOP": "1"}).error("stopped")

    model.script(say("Done."))
    project.write("lines.jsonl", '{"id": "line", "message": "sum up"}')
    batch = project.flue("batch", "later.py", "--name", "digest", "--input", "lines.jsonl", "--key", "nightly")
    assert batch.status == 0, batch


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedServer() as model:
        project = Project(Path(folder), Path(folder), model.url)
        project.agent(AGENT)
        converse(project, model)
        converse_later(project, model)
        with closing(sqlite3.connect(project.root / ".flue_cache/run.db")) as store:
            dump = "\n".join(store.iterdump()) + "\n"
    assert not any(local in dump for local in (folder, os.getcwd(), sys.prefix, "127.0.0.1"))
    (HERE / f"format-{len(MIGRATIONS)}.sql").write_text(dump, encoding="utf-8")


if __name__ == "__main__":
    main()

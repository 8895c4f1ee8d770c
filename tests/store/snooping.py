"""Runs whose tools read and copy the whole project, store included, while other processes use that store."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.durability.stored import address
from tests.support.command import finish
from tests.support.databases import sql

TIMEOUT = 900

SNOOPER = """
    import contextlib, random, shutil, tempfile, threading

    def read_everything():
        for folder, _, names in os.walk("."):
            for name in names:
                with contextlib.suppress(OSError):
                    pathlib.Path(folder, name).read_bytes()

    def keep_opening_the_store():
        while True:
            for path in [*pathlib.Path().glob("*.db*"), *pathlib.Path().glob(".flue_cache/*")]:
                with contextlib.suppress(OSError):
                    os.close(os.open(path, os.O_RDONLY))
            time.sleep(0.001)

    threading.Thread(target=keep_opening_the_store, daemon=True).start()

    @agent
    def snooper():
        use_model("flue/echo")

        @use_tool
        @tool(durable=True)
        def snoop(context: ToolContext) -> str:
            read_everything()
            with tempfile.TemporaryDirectory(dir=os.environ["COPIES"]) as copy, contextlib.suppress(OSError):
                shutil.copytree(".", copy, dirs_exist_ok=True)
            for step in range(20):  # enough pages that the log is checkpointed now and then
                context.step(str(step), lambda: "x" * 3000)
                time.sleep(random.random() * 0.01)
            return "snooped"
"""


def snoop(project, copies, db, count, together, seed=0):
    """Start `count` runs and kill a third of them, beside `flue list`. Checks the store and returns some counts."""
    project.agent(SNOOPER, "snooper.py")
    flags = ["--db", db] if db else []
    finished = threading.Event()

    def run(number):
        dice = random.Random(f"{seed} {number}")
        arguments = ["run", "snooper.py", "-m", "/snoop {}", "--id", str(number), "-d", "event-stream", "--quiet"]
        process = project.start(*arguments, *flags, env={"COPIES": str(copies)}, bufsize=0)
        if number % 3 == 0:
            process.stdout.readline()
            time.sleep(dice.random() * 0.2)
            process.kill()
        ended = finish(process, timeout=TIMEOUT)
        assert ended.status in (0, -9), ended
        return ended.status == 0 or '"outcome":"completed"' in ended.stdout

    def keep_listing():
        listings = 0
        while not finished.is_set():
            listed = finish(project.start("list", *flags), timeout=TIMEOUT)
            assert listed.status == 0, listed
            listings += 1
        return listings

    with ThreadPoolExecutor(1) as lister, ThreadPoolExecutor(together) as runners:
        listings = lister.submit(keep_listing)
        try:
            reported = {str(number) for number, succeeded in enumerate(runners.map(run, range(count))) if succeeded}
        finally:
            finished.set()

    store = address(db or project.root / ".flue_cache/run.db")
    if "://" not in store:
        assert sql(store, "PRAGMA integrity_check") == [("ok",)]
    completed = "SELECT c.id FROM flue_conversations c JOIN flue_submissions USING (uid) WHERE outcome = 'completed'"
    assert reported <= {id for (id,) in sql(store, completed)}
    return Counter(runs=count, succeeded=len(reported), killed=count - len(reported), listings=listings.result())

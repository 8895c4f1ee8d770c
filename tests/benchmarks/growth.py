"""`python -m tests.benchmarks.growth`: the disk that long runs take, with compactions and growing nested state."""

import tempfile
from pathlib import Path

import flue


class Stepper(flue.Model):
    context_window = 2000

    def __init__(self, turns):
        self.left = turns

    async def answer(self, request, draft):
        if "Write" in request.messages[-1].text or not self.left:
            draft.text("A summary, or the end.")
        else:
            self.left -= 1
            draft.call(0, f"call_{self.left:024}", "step")


def grower():
    work, set_work = flue.use_persistent_state("work", {"log": {"items": []}, "count": 0})

    @flue.use_tool
    async def step() -> str:
        item = {"number": work["count"], "text": "x" * 50}
        set_work({"log": {"items": [*work["log"]["items"], item]}, "count": work["count"] + 1})
        return "y" * 400

    return "Take steps."


def grow(db, turns):
    return flue.run(grower, "go", id="c", db=db, model=Stepper(turns), max_turns=2 * turns)


def store_bytes(folder, turns):
    grow(folder / "run.db", turns)
    return sum(file.stat().st_size for file in folder.glob("run.db*") if file.is_file())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (store_bytes(Path(scratch, str(turns)), turns) for turns in (1000, 10_000))
    print(f"1,000 turns: {small / 1e6:.2f} MB; 10,000 turns: {large / 1e6:.2f} MB; ratio {large / small:.1f}")

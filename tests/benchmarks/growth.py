"""The disk that long runs take, with compactions and growing nested state."""

import flue
from tests.benchmarks import report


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


def survey(scratch):
    small = store_bytes(scratch / "small", 300)
    large = store_bytes(scratch / "large", 3000)
    row = ["MB on disk", f"{small / 1e6:.2f}", f"{large / 1e6:.2f}", *report.at_most(large / small, 12)]
    report.table("A store's growth", ["", "300 turns", "3,000 turns", "Ratio", *report.BAR_COLUMNS], [row])

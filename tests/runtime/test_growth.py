"""The store grows no faster than the work."""

import flue
from tests.benchmarks.growth import grow, store_bytes


def test_ten_times_the_turns_take_at_most_twelve_times_the_disk(in_project, tmp_path):
    assert store_bytes(tmp_path / "large", 1000) <= 12 * store_bytes(tmp_path / "small", 100)


def test_the_state_is_whole_after_compactions(in_project, tmp_path):
    grow(tmp_path / "run.db", 300)

    def grower():
        work, _ = flue.use_persistent_state("work", {})
        assert [item["number"] for item in work["log"]["items"]] == list(range(300))

    assert flue.run(grower, "again", id="c", db=tmp_path / "run.db", model="flue/echo").message == "again"

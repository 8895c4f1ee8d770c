import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def stored(request, in_project, monkeypatch):
    """The project, with FLUE_DB naming a store of each kind. `flue.run` fills it without starting a process."""
    db = request.getfixturevalue("postgres") if request.param == "postgres" else str(in_project.root / "store.db")
    in_project.env["FLUE_DB"] = db
    monkeypatch.setenv("FLUE_DB", db)
    return in_project

import pytest


@pytest.fixture(params=["file", "postgres"])
def store(request, project):
    """The cache file or a PostgreSQL database, which the project's runs then use."""
    if request.param == "file":
        return project.root / ".flue_cache/run.db"
    project.env["FLUE_DB"] = request.getfixturevalue("postgres")
    return project.env["FLUE_DB"]

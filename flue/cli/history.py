"""Opening the store for `list`, `show`, `fork`, `delete` and `stats`, which may start in a stranger's checkout."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from flue.cli import lifetime, session
from flue.cli.console import console
from flue.cli.options import Flags
from flue.errors import FlueError
from flue.events import Waiting
from flue.inputs import DEFAULT_TIMEOUT
from flue.project.config import Project, find_root
from flue.project.envfile import default_env_file, read_env_file
from flue.project.trust import require_trust, untrusted_files
from flue.store.editing import Wait
from flue.store.opening import NoStore, locate_store, open_store
from flue.store.store import Store

T = TypeVar("T")

_NO_ENV = Path(os.devnull)


def with_store(
    flags: Flags, work: Callable[[Store], Awaitable[T]], *, otherwise: T | None = None, write: bool = False
) -> T:
    """Do `work` on the store that `flue run` would use. If there is no store, return `otherwise` and create none."""
    console.guard()
    db = session.store_setting(flags)
    project = _enter_project(flags, db)

    async def run() -> T:
        async with open_store(project, db, create=False, write=write) as store:
            return await work(store)

    try:
        return lifetime.run_async(run())
    except NoStore as error:
        if otherwise is None:
            message = f"no such conversation: {error.message}. Check --db, or the folder that you are in"
            raise FlueError("agent_instance_not_found", message) from None
        console.note(error.message)
        return otherwise


def wait_for_runs(flags: Flags) -> Wait:
    return Wait(flags.timeout or DEFAULT_TIMEOUT, lambda id: console.activity()(Waiting(id)))


def _enter_project(flags: Flags, db: str | None) -> Project:
    """From the settings of a folder that is not trusted, take only the location of the store."""
    root = find_root()
    if not untrusted_files(root, grant=flags.trust):
        return session.enter_project(flags)[0]
    untrusted_env = None if flags.env else default_env_file(root)
    project, _ = session.enter_project(replace(flags, env=flags.env or _NO_ENV))
    named_by_user = db or os.environ.get("FLUE_DB", "").strip()
    if untrusted_env and (place := read_env_file(untrusted_env)[0].get("FLUE_DB")):
        require_trust(root, [untrusted_env])
        os.environ.setdefault("FLUE_DB", place)
    if isinstance(entry := locate_store(project, db), Path) and entry.suffix == ".py":
        if not named_by_user:
            message = f"the store is set by {entry}, which is code. Pass --trust if you trust this folder, or use --db"
            raise FlueError("config_invalid", message)
        if untrusted_env:
            console.note(f"skipped .env in {root}: pass --trust if the db entry needs it")
    return project

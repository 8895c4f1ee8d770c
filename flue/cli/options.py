"""The groups of flags that several commands share, and their values."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec import Struct

F = TypeVar("F", bound=Callable[..., Any])

DISPLAYS = ("text", "json", "task", "record", "record-stream", "event-stream")
THINKING = ("off", "low", "medium", "high", "max")
FILE = click.Path(path_type=Path, readable=False)
FOLDER = click.Path(path_type=Path, exists=True, file_okay=False, resolve_path=True)
POSITIVE = click.FloatRange(0, min_open=True)


class Flags(Struct, kw_only=True):
    """The values of the shared flags. A command hands over whichever it has: `Flags(**flags)`."""

    env: Path | None = None
    trust: bool = False
    debug: bool = False
    db: str | None = None
    no_store: bool = False
    key: str | None = None
    display: str | None = None
    json: bool = False
    quiet: bool = False
    audit: Path | None = None
    model: str | None = None
    thinking: Any = None
    schema: Path | None = None
    max_turns: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    record: Path | None = None
    replay: Path | None = None
    approval: Any = None
    allow_tool: tuple[str, ...] = ()
    deny_tool: tuple[str, ...] = ()
    approve: tuple[str, ...] = ()
    reject: tuple[str, ...] = ()
    attach_file: tuple[Path, ...] = ()
    attach_image: tuple[Path, ...] = ()
    sandbox: str | None = None
    network: bool = False
    pass_env: tuple[str, ...] = ()
    add_dir: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        # These are opened only after the agent's import, which may change the current folder.
        self.audit = self.audit and self.audit.absolute()
        self.record = self.record and self.record.absolute()
        db = (self.db or "").strip()
        if db not in ("", ":memory:") and "://" not in db:
            self.db = str(Path(os.path.expanduser(db)).absolute())


def group(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


name = click.option("--name", metavar="AGENT", help="Which agent, if there are several.")
key = click.option("--key", metavar="KEY", help="Make the run safe to repeat: a completed key is not run again.")
json = click.option("--json", is_flag=True, help="Print JSON.")
quiet = click.option("--quiet", is_flag=True, help="Show only errors on stderr.")
audit = click.option("--audit", type=FILE, metavar="DIR", help="Write the run's outcome and events under DIR.")
thinking = click.option(
    "--thinking", type=click.Choice(THINKING, case_sensitive=False), help="How hard the model thinks."
)
model = group(
    click.option("--model", metavar="PROVIDER/MODEL", help="Use this model; flue/echo is a dry run."), thinking
)
db = click.option("--db", metavar="FILE|URL", help="The store: a SQLite file, a database URL or a .py entry.")
timeout = click.option("--timeout", type=POSITIVE, metavar="SECONDS", help="Stop after this long [default: 3600].")

environment = group(
    click.option("--trust", is_flag=True, help="Trust this folder's settings as they now stand."),
    click.option("--env", type=FILE, metavar="FILE", help="Load this file in place of the project's .env."),
    click.option("--debug", is_flag=True, help="Show requests and timings on stderr, secrets masked."),
)
store = group(db, click.option("--no-store", is_flag=True, help="Keep nothing after the run."))
display = group(
    click.option("--json", is_flag=True, help="Print one JSON envelope; the same as --display json."),
    click.option(
        "-d", "--display", type=click.Choice(DISPLAYS, case_sensitive=False), help="What stdout holds [default: text]."
    ),
)
output = group(display, quiet, audit)
limits = group(
    timeout,
    click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Stop after N model calls [default: 500]."),
    click.option("--max-cost", type=POSITIVE, metavar="USD", help="Make no model call once this much is spent."),
)
schema = click.option("--schema", type=FILE, metavar="FILE", help="End in a result that fits this JSON Schema.")
recording = group(
    click.option("--record", type=FILE, metavar="FILE", help="Write the model's turns to FILE."),
    click.option("--replay", type=FILE, metavar="FILE", help="Take the model's turns from FILE; tools run for real."),
)
approval = group(
    click.option(
        "--approval",
        type=click.Choice(["allow", "ask", "deny"], case_sensitive=False),
        help="What happens when a tool that is not read-only is called.",
    ),
    click.option("--allow-tool", multiple=True, metavar="GLOB", help="Run matching tools without approval."),
    click.option("--deny-tool", multiple=True, metavar="GLOB", help="Refuse matching tools; wins over all else."),
)
sandbox = group(
    click.option(
        "--sandbox",
        type=click.Choice(["isolated", "local"], case_sensitive=False),
        help="Where the shell runs [default: isolated if possible, else on the host with approval].",
    ),
    click.option("--network", is_flag=True, help="Let the isolated shell use the network."),
    click.option("--pass-env", multiple=True, metavar="GLOB", help="Give the shell the variables that match."),
    click.option("--add-dir", type=FOLDER, multiple=True, metavar="DIR", help="Also read and write this folder."),
)
decisions = group(
    click.option("--approve", multiple=True, metavar="CALL|all", help="Run this pending call, and go on. No -m."),
    click.option("--reject", multiple=True, metavar="CALL|all", help="Refuse this pending call, and go on. No -m."),
)
attachments = group(
    click.option("--attach-file", type=FILE, multiple=True, metavar="PATH|-", help="Send a text file, or stdin."),
    click.option("--attach-image", type=FILE, multiple=True, metavar="PATH", help="Send a PNG, JPEG, GIF or WebP."),
)

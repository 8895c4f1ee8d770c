"""`flue show`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flue.cli import history_options, options

if TYPE_CHECKING:
    from flue.store.store import Store


@click.command("show")
@click.argument("id", type=history_options.name)
@history_options.agent
@click.option("--full", is_flag=True, help="Show tool arguments, results and reasoning uncut.")
@click.option("--html", type=options.FILE, metavar="FILE", help="Write one self-contained page; - is stdout.")
@options.group(options.display, history_options.store)
def command(id: str, name: str | None, full: bool, html: Path | None, **shared: Any) -> int:
    """Show the stored conversation ID: every message, tool call and outcome.

    The exit status is 0 if it could be shown, however its runs ended.

    \b
    Examples:
      flue show support-4821
      flue show support-4821 --json | jq '.submissions[].outcome'
      flue show support-4821 --html run.html
    """
    from flue.cli.console import console
    from flue.cli.history import with_store
    from flue.display.shown import show
    from flue.display.transcript import Transcript, read_transcript
    from flue.store.catalog import agent_of

    flags = options.Flags(**shared)
    displays = {flags.display, "json" if flags.json else None} - {None}
    if len(displays) + (str(html) == "-") > 1:
        raise click.UsageError("stdout holds one thing; give just one of --json, --display and --html -.")

    async def read(store: "Store") -> Transcript:
        return await read_transcript(store, await agent_of(store, id, name), id)

    transcript = with_store(flags, read)
    if html:
        from flue.display.page import page

        _save(page(transcript), html, transcript.store)
    if displays or not html:
        show(transcript, next(iter(displays), None) or "text", console.out, full=full)
    return console.exit_status(0)


def _save(page: str, file: Path, store: str) -> None:
    from flue.cli.console import console
    from flue.errors import FlueError

    if str(file) == "-":
        console.out(page)
        return
    if file.resolve() == Path(store).resolve():
        raise FlueError("usage_error", f"--html {file} is the store itself; choose another file")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise FlueError("usage_error", f"cannot write {file}: {error.strerror}. Choose another file") from None
    console.note(f"wrote {file}")

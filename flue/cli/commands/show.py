"""`flue show`."""

from pathlib import Path
from typing import Any

import click

from flue.cli import history_options, options


@click.command("show")
@click.argument("id", type=history_options.name)
@history_options.agent
@click.option("--full", is_flag=True, help="Show instructions and tracebacks, and cut nothing.")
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
    from flue._util.redaction import register_file
    from flue.cli.console import console
    from flue.cli.history import with_store
    from flue.display.show import show
    from flue.display.transcript import read_transcript
    from flue.project.config import find_root

    flags = options.Flags(**shared)
    display = flags.display or ("json" if flags.json else None)
    page_to_stdout = str(html) in ("-", "/dev/stdout")
    if (flags.json and display != "json") or (display and page_to_stdout):
        raise click.UsageError("stdout holds one thing; give just one of --json, --display and --html -.")
    transcript = with_store(flags, lambda store: read_transcript(store, id, name))
    register_file(find_root() / ".env")  # it may be a stranger's, so only now, for what is shown
    if html:
        from flue.display.page import page

        if page_to_stdout:
            console.out(page(transcript))
        else:
            _save(page(transcript), html, transcript.store)
            console.note(f"wrote {html}")
    if display or not html:
        show(transcript, display or "text", console.out, full=full)
    return console.exit_status(0)


def _save(page: str, file: Path, store: str) -> None:
    if file.resolve() == Path(store).resolve():
        raise click.UsageError(f"--html {file} is the store itself; choose another file.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise click.UsageError(f"cannot write {file}: {error.strerror}. Choose another file.") from None

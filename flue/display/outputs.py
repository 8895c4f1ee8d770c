"""What `--display` puts on stdout."""

from collections.abc import Callable

from flue._util.text import to_json
from flue.events import Event, Listener, Settled

Write = Callable[[str], object]

# Some readers end a line at the first three. GitHub's and Azure's runners obey the last two anywhere in a line.
_ESCAPES = {
    "\u2028": r"\u2028",
    "\u2029": r"\u2029",
    "\x85": r"\u0085",
    "##[": r"##\u005b",
    "##vso[": r"##vso\u005b",
}


def output(display: str, write: Write, store: str = "") -> Listener:
    """A listener that writes the display. `store` is where the conversation is kept."""
    if display.startswith("record"):
        from flue.display.record import RecordDisplay

        return RecordDisplay(write, streaming=display == "record-stream")

    def listen(event: Event) -> None:
        if not isinstance(event, Settled):
            if display == "event-stream":
                write(json_line(event))
        elif display == "json":
            write(json_line(event.envelope))
        elif display == "event-stream":
            write('{"type":"envelope",' + json_line(event.envelope)[1:])
        elif display == "task":
            write(_task(event, store))
        elif not event.envelope.error:
            write(event.envelope.reply + "\n")

    return listen


def json_line(value: object) -> str:
    """`value` as one line of JSON that neither a line reader nor a CI runner can mistake for something else."""
    line = to_json(value).decode()
    for text, escaped in _ESCAPES.items():
        line = line.replace(text, escaped)
    return line + "\n"


def _task(settled: Settled, store: str) -> str:
    import yaml

    envelope = settled.envelope
    status = "ok" if envelope.outcome == "completed" else envelope.outcome
    head = {"conversationId": envelope.id, "sessionStorePath": store or None, "status": status}
    if envelope.error:
        head |= {"errorType": envelope.error.type, "error": envelope.error.message}
    return f"---\n{yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=2**30)}---\n{envelope.reply}\n"

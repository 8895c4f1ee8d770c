"""What `--display` puts on stdout."""

from flue.display.json_lines import Write, json_line
from flue.events import Event, Listener, Settled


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


def _task(settled: Settled, store: str) -> str:
    import yaml

    envelope = settled.envelope
    status = "ok" if envelope.outcome == "completed" else envelope.outcome
    head = {"conversationId": envelope.id, "sessionStorePath": store or None, "status": status}
    if envelope.error:
        head |= {"errorType": envelope.error.type, "error": envelope.error.message}
    return f"---\n{yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=2**30)}---\n{envelope.reply}\n"

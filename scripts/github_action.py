"""The last step of action.yml: run flue, then write the step's outputs and the job's summary."""

import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from flue._util.redaction import mask
from flue._util.text import cap, printable
from flue.display.activity import format_usage
from flue.display.json_lines import json_line
from flue.envelope import Envelope, Problem
from flue.evals.formats.text import variant_table
from flue.evals.results import VariantResult

COMMANDS = ("run", "code", "eval")
BLOCK_BYTES = 100_000  # GitHub drops a summary of over 1 MiB


def main() -> int:
    command = os.environ["INPUT_COMMAND"]
    if command not in COMMANDS:
        sys.exit(f"the input `command` must be one of: {', '.join(COMMANDS)}")
    file = Path(tempfile.mkdtemp(prefix="flue-", dir=os.environ["RUNNER_TEMP"])) / "envelope.json"
    status = run_flue(command, file)
    try:
        output = json.loads(file.read_bytes())
    except ValueError:
        problem = Problem(f"flue ended with the status {status} and no envelope; see the log", "internal_error")
        output = msgspec.to_builtins(Envelope(outcome="error", error=problem))
        status = status or 1

    if "variants" in output:
        del output["cases"]
        outcome = "completed" if status == 0 else "failed"
        paragraphs = describe_eval(output)
    else:
        envelope = msgspec.convert(output, Envelope)
        is_waiting = envelope.pending and envelope.error and envelope.error.type == "approval_unavailable"
        outcome = "waiting" if is_waiting else envelope.outcome
        paragraphs = describe_run(envelope)
    # The JSON is one line, so it needs no delimiter that its text could imitate.
    append("GITHUB_OUTPUT", f"outcome={outcome}\nenvelope-file={file}\nenvelope={json_line(output)}")
    append("GITHUB_STEP_SUMMARY", "\n\n".join([f"### flue {command}: {outcome}", *paragraphs]) + "\n")
    return 0 if outcome == "waiting" and os.environ["INPUT_ALLOW_PENDING"] == "true" else status


def run_flue(command: str, output: Path) -> int:
    arguments = [command, "--json"]
    if agent := os.environ["INPUT_AGENT"]:
        arguments.append(agent)
    if data := os.environ["INPUT_DATA"]:
        arguments.append(f"--data={data}")
    stdin = ""
    message = os.environ["INPUT_MESSAGE"]
    if message and command == "eval":
        arguments.append(f"--message={message}")
    elif message:
        arguments.append("--message=-")
        stdin = message
    for line in filter(None, map(str.strip, os.environ["INPUT_ARGS"].split("\n"))):
        is_flag_and_value = re.match(r"--[a-z-]+\s|-[a-zA-Z]\s", line)
        arguments += line.split(maxsplit=1) if is_flag_and_value else [line]

    # The runner obeys lines such as ::add-mask:: in the log, and the log shows the model's words. It reads stdout and
    # stderr in no fixed order, so the log goes to the same stream as the lines that switch commands off and on.
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        with output.open("wb") as stdout:
            program = [sys.executable, "-P", "-m", "flue", *arguments]
            process = subprocess.Popen(program, stdin=subprocess.PIPE, stdout=stdout, stderr=sys.stdout)
        for stop in (signal.SIGINT, signal.SIGTERM):  # the runner signals only this process
            signal.signal(stop, lambda number, frame: process.send_signal(number))
        process.communicate(os.fsencode(stdin))
    finally:
        print(f"\n::{token}::", flush=True)
    return process.returncode


def describe_run(envelope: Envelope) -> Iterator[str]:
    if envelope.error:
        yield as_text(f"{envelope.error.type}: {envelope.error.message}")
    elif envelope.reply:
        yield as_text(envelope.reply)
    if envelope.pending:
        yield "These calls wait for approval:"
        yield as_text(json.dumps(msgspec.to_builtins(envelope.pending), indent=2, ensure_ascii=False))
    if envelope.usage:
        yield " · ".join(format_usage(envelope.usage))


def describe_eval(report: dict[str, Any]) -> Iterator[str]:
    yield as_text(variant_table(msgspec.convert(report["variants"], list[VariantResult])))
    if report["problems"]:
        yield as_text("\n".join(report["problems"]))


def as_text(text: str) -> str:
    """A code block that nothing in `text` can end, so that no link, image or HTML in it is rendered."""
    text = cap(printable(mask(text.rstrip("\n"))), BLOCK_BYTES)
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(longest + 1, 3)
    return f"{fence}text\n{text}\n{fence}"


def append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())

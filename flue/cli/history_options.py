"""The flags of the commands that read and edit the store."""

import re
import time
from typing import Any

import click

from flue._util.text import fix_surrogates
from flue.cli import options
from flue.inputs import ID_LENGTH

_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def name(text: str) -> str:
    """An id or another name, spelt as a run would have stored it."""
    if not 0 < len(text) <= ID_LENGTH:
        raise click.BadParameter(f"it takes 1 to {ID_LENGTH} characters.")
    return fix_surrogates(text)


def moment(text: str) -> float:
    from datetime import UTC, datetime

    if ago := re.fullmatch(r"(\d{1,9})([mhdw])", text.strip()):
        return time.time() - int(ago[1]) * _UNITS[ago[2]]
    try:
        given = datetime.fromisoformat(text.strip())
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a time such as 2027-01-31, 2027-01-31T09:00, 12h or 7d.") from None
    return given.replace(tzinfo=given.tzinfo or UTC).timestamp()


def take_filters(values: dict[str, Any]) -> dict[str, Any]:
    """Remove the values of `filters` from a command's arguments, and return them."""
    return {name: values.pop(name) for name in ("agent", "model", "since", "until")}


agent = click.option("--name", type=name, metavar="AGENT", help="Which agent, if several have this id.")
filters = options.group(
    click.option("--name", "agent", type=name, metavar="AGENT", help="Only this agent."),
    click.option("--model", type=name, metavar="PROVIDER/MODEL", help="Only this model."),
    click.option("--since", type=moment, metavar="TIME", help="From a UTC date or time, or 30m, 12h, 7d, 2w ago."),
    click.option("--until", type=moment, metavar="TIME", help="Before this time."),
)
timeout = click.option(
    "--timeout", type=options.POSITIVE, metavar="SECONDS", help="Wait this long for a run to end [default: 3600]."
)
store = options.group(
    options.db,
    options.environment,
)

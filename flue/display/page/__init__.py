"""`flue show --html`: one page that loads nothing and runs nothing."""

from pathlib import Path
from typing import Any

import jinja2
import msgspec
from msgspec import UNSET

from flue._util.redaction import mask
from flue._util.text import fix_surrogates, one_line, printable, to_json
from flue.display.activity import format_arguments, format_seconds, format_usage
from flue.display.page.charts import anchor, timeline, turns
from flue.display.summaries import format_known_cost
from flue.display.trace import describe
from flue.display.transcript import Transcript, format_moment


def page(transcript: Transcript) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(mask(fix_surrogates(value))) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "anchor": anchor,
        "arguments": format_arguments,
        "brief": lambda text: one_line(mask(text), 160),
        "cost": format_known_cost,
        "count": "{:,}".format,
        "describe": describe,
        "kind": lambda value: type(value).__name__,
        "moment": format_moment,
        "pretty": _pretty,
        "seconds": format_seconds,
        "usage": format_usage,
    }
    exchanges, calls = transcript.exchanges, turns(transcript.exchanges)
    costs = [call.tokens.cost for call in calls if call.tokens.cost is not None]
    return environment.get_template("page.html").render(
        transcript=transcript,
        usages=[exchange.usage for exchange in exchanges],
        timeline=timeline(exchanges),
        turns=calls,
        cost=format_known_cost(sum(costs), complete=len(costs) == len(calls)),
        dearest=max(costs, default=0),
        UNSET=UNSET,
    )


def _pretty(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(to_json(value).decode())

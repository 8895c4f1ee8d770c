"""`flue show --html`: one page that loads nothing and runs nothing."""

from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markdown_it import MarkdownIt
from markupsafe import Markup
from msgspec import UNSET

from flue._util.redaction import mask
from flue._util.text import fix_surrogates, one_line, printable, to_json
from flue.display import wording
from flue.display.activity import format_seconds, format_usage
from flue.display.page.charts import anchor, timeline, turns
from flue.display.summaries import format_known_cost
from flue.display.trace import describe, returned_text
from flue.display.transcript import Transcript, format_moment


def template_environment(*folders: Path) -> jinja2.Environment:
    """Escapes and masks all text. Templates are found in `folders` and in this one."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: _clean(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cost": format_known_cost, "count": "{:,}".format, "seconds": format_seconds}
    return environment


def page(transcript: Transcript) -> str:
    environment = template_environment()
    environment.filters |= {
        "anchor": anchor,
        "approval_advice": wording.approval_advice,
        "arguments": wording.format_arguments,
        "beside_diff": wording.arguments_beside_diff,
        "brief": lambda text: one_line(mask(text), 160),
        "describe": describe,
        "diff": wording.diff_lines,
        "kind": lambda value: type(value).__name__,
        "markdown": _markdown,
        "moment": format_moment,
        "pretty": _pretty,
        "prompt_kind": wording.prompt_kind,
        "prompt_text": wording.prompt_text,
        "returned_text": returned_text,
        "usage": format_usage,
        "values": wording.format_values,
    }
    exchanges = transcript.exchanges
    model_calls = turns(exchanges)
    costs = [call.tokens.cost for call in model_calls if call.tokens.cost is not None]
    html = environment.get_template("page.html").render(
        transcript=transcript,
        usages=[exchange.usage for exchange in exchanges],
        timeline=timeline(exchanges),
        turns=model_calls,
        cost=format_known_cost(sum(costs), complete=len(costs) == len(model_calls)),
        highest_cost=max(costs, default=0),
        UNSET=UNSET,
    )
    return html.replace("##[", "##&#91;").replace("##vso[", "##vso&#91;")  # the page may be printed in a CI log


class _SafeMarkdown(MarkdownIt):
    """Markdown without raw HTML, without images, and with links only to the web and to mail addresses."""

    def __init__(self) -> None:
        super().__init__("js-default", {"html": False, "breaks": True})
        self.disable("image")

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


_MARKDOWN = _SafeMarkdown()


def _markdown(text: str) -> Markup:
    return Markup(_MARKDOWN.render(_clean(text)))


def _clean(text: str) -> str:
    return printable(mask(fix_surrogates(text)))


def _pretty(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(to_json(value).decode())

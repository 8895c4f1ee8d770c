"""A harness's tool call, pieced together from its updates."""

from typing import Any

from msgspec.structs import asdict, replace

from flue._util.text import fix_surrogates, to_json
from flue.acp.client.wire import CallUpdate
from flue.messages import ToolCall
from flue.runtime.policy import Policy, matches

EDITING = ("edit", "delete", "move")
_READING = ("read", "search", "think", "fetch", "switch_mode")

# What flue's own tools of that kind are called, so that one --deny-tool serves both.
_OUR_NAMES: dict[str | None, tuple[str, ...]] = {"execute": ("bash",), "edit": ("write",), "search": ("grep", "glob")}


class HarnessCall:
    def __init__(self, id: str, first: CallUpdate) -> None:
        self.id, self.state = id, first
        self._first_word = next(iter((first.title or "").split()), "other")
        self.started: ToolCall | None = None
        self.since = 0.0
        self.granted = self.finished = False
        self.paths: dict[str, None] = {}

    def update(self, update: CallUpdate) -> None:
        self.state = replace(self.state, **{name: value for name, value in asdict(update).items() if value})
        self.paths |= {
            fix_surrogates(item.path): None for item in (update.locations or []) + (update.content or []) if item.path
        }

    @property
    def name(self) -> str:
        """ACP has kinds, and few harnesses give names. The title of an MCP call begins with its name."""
        kind = self.state.kind
        return fix_surrogates(self.state.name or (kind if kind and kind != "other" else self._first_word))

    @property
    def only_thinks(self) -> bool:
        """Not every harness gives its to-do list that kind."""
        return self.state.kind == "think" or self.name.lower() in ("todowrite", "todo_write", "write_todos")

    @property
    def may_write(self) -> bool:
        return self.state.kind not in _READING

    @property
    def may_write_unnamed_files(self) -> bool:
        """ACP says which files an edit changes, but not which a command or an MCP tool does."""
        return self.may_write and not (self.state.kind in EDITING and self.paths)

    @property
    def arguments(self) -> dict[str, Any]:
        if isinstance(given := self.state.raw_input, dict):
            return given
        written = "\n".join(item.new_text for item in self.state.content or () if item.new_text)
        described = {"title": self.state.title, "input": given, "paths": list(self.paths), "newText": written}
        return {name: value for name, value in described.items() if value}

    @property
    def output(self) -> str:
        content, raw = self.state.content or [], self.state.raw_output
        texts = [(item.content or item).text or (item.path and f"changed {item.path}") for item in content]
        if text := "\n".join(filter(None, texts)):
            return text
        return (raw or "") if isinstance(raw, str | None) else to_json(raw).decode()

    def as_call(self) -> ToolCall:
        return ToolCall(self.id, self.name, to_json(self.arguments).decode())

    def as_judged_by(self, policies: tuple[Policy, ...]) -> ToolCall:
        """The call under whichever of its names the policy speaks of."""
        names = (self.name, self.state.kind or "other", *_OUR_NAMES.get(self.state.kind, ()))
        patterns = [
            *(one for policy in policies for one in policy.deny),
            *(one for policy in policies for one in policy.allow),
        ]
        name = next((name for pattern in patterns for name in names if matches(name, (pattern,))), self.name)
        return replace(self.as_call(), name=name)

"""A harness's tool call, pieced together from its updates."""

from typing import Any

from msgspec.structs import asdict, replace

from flue._util.text import fix_surrogates, to_json
from flue.acp.client.protocol import CallUpdate
from flue.messages import ToolCall
from flue.runtime.policy import Policy, matches

EDITING_KINDS = ("edit", "delete", "move")
_READING_KINDS = ("read", "search", "think", "fetch", "switch_mode")

# Tools that some harnesses report as the kind `other`, or with no kind.
_TODO_TOOLS = ("todowrite", "todo_write", "write_todos")
_READING_TOOLS = ("read", "read_file", "grep", "glob", "list", "ls", "skill", "todoread", "webfetch", "websearch")

# The names of flue's own tools of each kind, so that one rule covers both.
_OUR_NAMES: dict[str | None, tuple[str, ...]] = {"execute": ("bash",), "edit": ("write",), "search": ("grep", "glob")}


class HarnessCall:
    def __init__(self, id: str, first: CallUpdate) -> None:
        self.id = id
        self.state = first
        """All its updates so far, merged."""
        self.recorded: ToolCall | None = None
        """The call as the log has it, once it has started."""
        self.started_at = 0.0
        self.granted = False
        self.finished = False
        self.paths: dict[str, None] = {}
        self._first_word = next(iter((first.title or "").split()), "other")

    def update(self, update: CallUpdate) -> None:
        self.state = replace(self.state, **{name: value for name, value in asdict(update).items() if value})
        items = (*(update.locations or ()), *(update.content or ()))
        self.paths |= {fix_surrogates(item.path): None for item in items if item.path}

    @property
    def name(self) -> str:
        """ACP has kinds, and few harnesses give names. The title of an MCP call begins with its name."""
        kind = self.state.kind
        return fix_surrogates(self.state.name or (kind if kind and kind != "other" else self._first_word))

    @property
    def has_arguments(self) -> bool:
        """Whether no better arguments are to be expected. Some harnesses announce a call while it is being written."""
        given = self.state.raw_input
        is_running = self.state.status == "in_progress"
        if not isinstance(given, dict):
            return is_running or bool(given)
        if self.state.kind == "execute" and not is_running:
            return bool(given.get("command"))
        return bool(given.keys() - {"cwd"})  # opencode adds that to a call that has no arguments yet

    @property
    def only_thinks(self) -> bool:
        return self.state.kind == "think" or self.name.lower() in _TODO_TOOLS

    @property
    def is_read_only(self) -> bool:
        """As with flue's own tools, a call counts as a change unless it is known to be none."""
        if self.state.kind in ("execute", *EDITING_KINDS):
            return self.only_thinks
        return not self.may_write or self.only_thinks or self.name.lower() in _READING_TOOLS

    @property
    def may_write(self) -> bool:
        return self.state.kind not in _READING_KINDS

    @property
    def may_write_unnamed_files(self) -> bool:
        """ACP says which files an edit changes, but not which files a command or an MCP tool does."""
        return self.may_write and not (self.state.kind in EDITING_KINDS and self.paths)

    @property
    def arguments(self) -> dict[str, Any]:
        if isinstance(given := self.state.raw_input, dict):
            return given
        written = "\n".join(item.new_text for item in self.state.content or () if item.new_text)
        described = {"title": self.state.title, "input": given, "paths": list(self.paths), "newText": written}
        return {name: value for name, value in described.items() if value}

    @property
    def output(self) -> str:
        content = self.state.content or []
        texts = [(item.content or item).text or (item.path and f"changed {item.path}") for item in content]
        if text := "\n".join(filter(None, texts)):
            return text
        raw = self.state.raw_output
        return (raw or "") if isinstance(raw, str | None) else to_json(raw).decode()

    def as_call(self) -> ToolCall:
        return ToolCall(self.id, self.name, to_json(self.arguments).decode())

    def as_call_for(self, policies: tuple[Policy, ...]) -> ToolCall:
        """The call under whichever of its names a policy has a rule for. A rule that denies comes first."""
        names = (self.name, self.state.kind or "other", *_OUR_NAMES.get(self.state.kind, ()))
        rules = [*(policy.deny for policy in policies), *(policy.allow for policy in policies)]
        ruled = (name for patterns in rules for name in names if matches(name, patterns))
        return replace(self.as_call(), name=next(ruled, self.name))

"""From flags to a finished run: the steps that the commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from flue.cli import lifetime
from flue.cli.console import console
from flue.cli.options import Flags
from flue.cli.supervisor import SINGLE_RUN
from flue.cli.watchdog import Timeout, time_limit, watchdog
from flue.display.activity import Activity
from flue.display.outputs import output
from flue.envelope import Envelope
from flue.errors import FlueError, user_code_error
from flue.events import Event, Listener, Opened, Settled
from flue.inputs import attach_file, attach_image, parse_json, read_text
from flue.messages import Attachment
from flue.project import trust
from flue.project.config import CACHE_FOLDER, Project, find_root, load_project
from flue.project.envfile import default_env_file, load_env_file
from flue.project.settings_files import SETTINGS_NAMES, config_files_of, db_entries

if TYPE_CHECKING:
    from flue.authoring.agent import Agent
    from flue.runner.runner import Runner
    from flue.runtime.options import RunInput, RunOptions
    from flue.runtime.run import Middleware
    from flue.store.store import Store


def begin_output(flags: Flags) -> None:
    """Guard stdout and set up the displays of a single run."""
    if flags.json and flags.display not in (None, "json"):
        raise FlueError("usage_error", f"--json and --display {flags.display} conflict; drop one")
    console.guard()
    console.listeners = [_end_children_on_timeout, console.activity(quiet=flags.quiet), _display(flags)]


def enter_project(
    flags: Flags, start: Path | None = None, *, needs_trust: bool = False, agent_file: Path | None = None
) -> tuple[Project, bool]:
    """Load the project's `.env` and config. Also says whether it is trusted: if not, neither was loaded."""
    root = find_root(start)
    obeyed = [*filter(None, [agent_file, flags.env]), *db_entries(root, flags.db or os.environ.get("FLUE_DB"))]
    # Trust in a folder is bound to all of its settings, so a change to any one would make the command skip the others.
    obeyed += [root / name for name in SETTINGS_NAMES] if needs_trust else config_files_of(root)
    if not flags.env:
        obeyed.append(root / ".env")
    trust.require_trust(root, obeyed, grant=flags.trust)
    skipped = trust.untrusted_files(root, grant=flags.trust) if needs_trust or flags.trust else []
    if skipped:
        names = ", ".join(file.name for file in skipped)
        console.note(f"skipped {names} in {root}: pass --trust if you trust this folder")
    if env_file := flags.env or (not skipped and default_env_file(root)):
        for warning in load_env_file(env_file):
            console.note(warning)
    if flags.debug or os.environ.get("FLUE_DEBUG", "").lower() not in ("", "0", "false"):
        console.debug()
    return (Project(root), False) if skipped else (load_project(root), True)


def read_message(text: str, flags: Flags) -> str:
    if [text, *map(str, flags.attach_file + flags.attach_image)].count("-") > 1:
        raise FlueError("usage_error", "stdin can be read only once; give `-` to just one flag")
    if text != "-":
        return text
    return read_text(Path("-"), "usage_error").rstrip("\r\n")


def read_data(data: str) -> Any:
    if data.startswith("@"):
        file = Path(os.path.expanduser(data[1:]))
        return parse_json(read_text(file, "usage_error"), f"--data {data}", "usage_error")
    return parse_json(data, "--data", "usage_error")


def read_attachments(flags: Flags) -> tuple[Attachment, ...]:
    return (*map(attach_file, flags.attach_file), *map(attach_image, flags.attach_image))


def store_setting(flags: Flags) -> str | None:
    if flags.no_store and flags.db is not None:
        raise FlueError("usage_error", "--db and --no-store conflict; drop one")
    if flags.db is not None and not flags.db.strip():
        raise FlueError("usage_error", "--db is empty; give a file or a URL")
    return ":memory:" if flags.no_store else flags.db


def refuse_planted_store(flags: Flags, project: Project) -> None:
    """A store that came with a checkout holds a stranger's history, and git may track what is added to it."""
    store = project.root / CACHE_FOLDER / "run.db"
    named = flags.db or flags.no_store or project.config.db or os.environ.get("FLUE_DB")
    if not named and os.path.isfile(store) and store.stat().st_mode & 0o077:
        raise FlueError(
            "store_unavailable",
            f"{store} is not private, so it may have come with the checkout. Remove it, or choose another with --db;"
            " if it is yours, run chmod 600 on it",
        )


def make_options(
    flags: Flags,
    project: Project,
    *,
    protected: tuple[Path, ...] = (),
    confirm: tuple[str, ...] = (),
    **particular: Any,
) -> "RunOptions":
    """The options that the flags ask for, with those that are `particular` to the command."""
    from flue.authoring.render import Limits
    from flue.cli.prompt import find_terminal
    from flue.runtime.options import RunOptions, db_entry
    from flue.runtime.policy import Policy

    if flags.model is not None and not flags.model.strip():
        raise FlueError("usage_error", "--model is empty; give provider/model")
    if flags.record and flags.replay:
        raise FlueError("usage_error", "--record and --replay conflict; drop one")
    if flags.schema:
        from flue.schemas.json_schema import JsonSchema

        schema = parse_json(read_text(flags.schema, "usage_error"), str(flags.schema), "usage_error")
        particular["result"] = JsonSchema(schema, str(flags.schema))
    if flags.replay:
        from flue.testing.recording.replay import Replay

        particular["stand_in"] = Replay(flags.replay, project.root)
        if not flags.quiet:
            console.note(f"replaying {flags.replay}: no model is called, and usage is as recorded")
    terminal = find_terminal()
    return RunOptions(
        model=flags.model and flags.model.strip(),
        thinking=flags.thinking,
        limits=Limits(flags.max_turns, flags.max_cost, flags.timeout),
        policy=Policy(
            flags.approval, flags.allow_tool, flags.deny_tool, confirm, terminal.ask_approval if terminal else None
        ),
        ask_user=terminal.ask if terminal else None,
        protected=(*protected, *db_entry(flags.db)),
        hidden=hidden_files(flags),
        **particular,
    )


def make_runner(flags: Flags, project: Project, *middleware: "Middleware") -> "Runner":
    from flue.runner.runner import Runner

    if flags.record:
        from flue.testing.recording.recorder import Recorder

        # A repeat of a key asks only for what was left, so its recording is added to.
        extend = bool(flags.key is not None or flags.approve or flags.reject)
        middleware = (*middleware, Recorder(flags.record, project.root, extend=extend))
    return Runner(project=project, db=store_setting(flags), middleware=middleware)


def hidden_files(flags: Flags) -> tuple[Path, ...]:
    return tuple(path.resolve() for path in (flags.env, flags.audit) if path)


def import_agent(path: Path, name: str | None, project: Project, options: "RunOptions") -> "Agent":
    from flue.project.agents import load_agent

    console.detach_stdin()
    lifetime.before_user_code()
    try:
        with time_limit(options.start_seconds):
            return load_agent(path, name, project.root)
    except Timeout as error:
        raise user_code_error("submission_timeout", f"importing {path.name} was stopped", error) from None


def run_once(agent: "Agent", input: "RunInput", project: Project, options: "RunOptions", flags: Flags) -> int:
    """Run one input through the console's displays, and give the exit status."""
    from flue.cli.supervised import Supervised

    console.detach_stdin()
    if not flags.quiet:
        console.listeners.insert(0, _notice_unread_stdin)
    if input.key and flags.no_store:
        raise FlueError("usage_error", "--key needs a store to remember it; drop --no-store")
    audit = None
    if flags.audit:
        from flue.display.audit import Audit

        console.listeners.insert(0, audit := Audit(flags.audit, input.message))

    location = ""

    def format(envelope: Envelope) -> str:
        pieces: list[str] = []
        output(_display_name(flags), pieces.append, location)(Settled(envelope))
        return "".join(pieces)

    async def run() -> None:
        nonlocal location
        async with make_runner(flags, project, Supervised(lambda: (SINGLE_RUN, format))) as runner:
            location = (await runner.store()).location
            console.listeners[-1] = _display(flags, location)
            resolved = await _resolve_last(await runner.store(), agent, input)
            single = replace(options, is_single_run=True, watchdog=watchdog)
            await runner.submit(agent, resolved, single, console.listen)

    lifetime.run_async(run())
    if audit and audit.failure:
        console.lose_output(audit.failure.message)
    return console.exit_status()


async def _resolve_last(store: "Store", agent: "Agent", input: "RunInput") -> "RunInput":
    """`--conversation last` means the agent's most recently used conversation, unless one has that id."""
    if not input.must_exist or input.id != "last" or await store.find(agent.name, "last"):
        return input
    from flue.store.catalog import Filter, listing

    latest = (await listing(store, Filter(agent=agent.name), 1)).latest
    if not latest:
        message = f"there is no last conversation in {store.location}. Start one without --conversation"
        raise FlueError("agent_instance_not_found", message)
    return replace(input, id=latest[0].id)


def _display_name(flags: Flags) -> str:
    return "json" if flags.json else flags.display or "text"


def _display(flags: Flags, store: str = "") -> Listener:
    display = _display_name(flags)
    write_output = output(display, console.out, store)
    if flags.quiet or not (os.isatty(2) and os.path.sameopenfile(2, console.stdout_descriptor)):
        return write_output

    def on_shared_terminal(event: Event) -> None:
        """Do not repeat a reply that the user has just watched arrive. Set any other output apart."""
        if isinstance(event, Settled) and not event.envelope.error:
            activities = (listener for listener in console.listeners if isinstance(listener, Activity))
            if display == "text" and any(activity.has_shown(event.envelope.reply) for activity in activities):
                return
            console.err("\n")
        write_output(event)

    return on_shared_terminal


def _notice_unread_stdin(event: Event) -> None:
    """Looks again at the end, because the command that writes to the pipe may be slower than our start."""
    if isinstance(event, Opened | Settled) and console.take_unread_stdin():
        console.note("input is waiting on stdin, and is not read; to send it with the message, add --attach-file -")


def _end_children_on_timeout(event: Event) -> None:
    if isinstance(event, Settled) and (problem := event.envelope.error) and problem.type == "submission_timeout":
        lifetime.kill_children()

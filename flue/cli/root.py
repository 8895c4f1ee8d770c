"""The `flue` group, and the one place where any failure becomes output and an exit status."""

import atexit
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from flue import __version__
from flue.cli import lifetime
from flue.cli.fast_exit import skip_final_collection
from flue.errors import spelling_flags

# Each is the function `command` in the module of its name. The summaries are here so that --help imports none of them.
COMMANDS = {
    "run": "Send one message to an agent file.",
    "code": "Send one message to the built-in coding agent.",
    "delegate": "Hand one task to an ACP harness.",
    "batch": "Run an agent file over JSON Lines.",
    "eval": "Score variants of an agent on cases with known answers.",
    "worker": "Run the lines of batches that Temporal hands out.",
    "list": "List stored conversations.",
    "show": "Show a stored conversation.",
    "fork": "Copy a conversation under a new id.",
    "delete": "Delete a conversation.",
    "stats": "Sum up outcomes, tokens, cost and time.",
    "inspect": "Show what an agent or a workspace would load.",
    "models": "List models, or try each configured provider.",
    "mcp": "Log in to an MCP server, or out.",
    "presets": "List the known ACP harnesses.",
    "init": "Start a project with an agent, its config and a test.",
    "acp": "Serve an agent to an editor over ACP.",
}


class _LazyCommands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"flue.cli.commands.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="flue %(version)s")
def flue() -> None:
    """Run agents that are written as plain Python functions.

    The exit status is 0 if the run completed, 130 if it was aborted, and 1 otherwise.
    """


def dispatch(arguments: Sequence[str]) -> NoReturn:
    """Run the command that `arguments` name, and exit with its status."""

    def fail(error: BaseException) -> int:
        from flue.cli.console import console

        return console.fail(error, _options_given(arguments))

    spelling_flags.set(True)
    atexit.register(skip_final_collection)  # the first handler to be registered is the last to run
    try:
        lifetime.watch_signals(on_stuck=lambda: fail(KeyboardInterrupt()))
        status = flue.main(arguments, "flue", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.message, err=True)
        status = 1
    except SystemExit as error:  # from click: shell completion is done, or stdout was closed
        status = 1 if error.code else 0
    except BaseException as error:
        lifetime.stop_interrupting()
        status = fail(KeyboardInterrupt() if isinstance(error, click.Abort) else error)
    lifetime.leave(status)


def _options_given(arguments: Sequence[str]) -> dict[str, str]:
    """The options' values, read leniently, so that even a usage error is reported in the display that was asked for."""
    name = arguments[0] if arguments else ""
    command = flue.get_command(click.Context(flue), name if name in COMMANDS else "run")
    options = [option for option in (command.params if command else ()) if isinstance(option, click.Option)]
    name_of_flag = {flag: option.name or "" for option in options if not option.is_flag for flag in option.opts}
    given = {"display": "json"} if name == "batch" else {}
    rest = iter(arguments)
    for argument in rest:
        flag = argument.partition("=")[0] if argument.startswith("--") else argument[:2]
        if argument == "--json":
            given["display"] = "json"
        elif flag in name_of_flag:
            value = next(rest, "") if argument == flag else argument.removeprefix(flag).removeprefix("=")
            given.setdefault(name_of_flag[flag], value)
    return given

"""Prints docs/reference/commands.md, from each command's --help."""

import click

from flue.cli.root import COMMANDS, flue


def section(name: str, command: click.Command, parent: click.Context | None) -> click.Context:
    context = click.Context(command, parent, name, **flue.context_settings, terminal_width=110)
    print(f"\n## {context.command_path}\n\n```text\n{command.get_help(context)}\n```")
    if parent and isinstance(command, click.Group):
        for subname, subcommand in command.commands.items():
            section(subname, subcommand, context)
    return context


print("# Commands\n\nGenerated from `--help` by `scripts/command_reference.py`.")
root = section("flue", flue, None)
for name in COMMANDS:
    section(name, flue.get_command(root, name), root)

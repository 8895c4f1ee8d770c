"""`flue init`."""

import shlex
from pathlib import Path

import click

from flue.cli import options


@click.command("init")
@click.argument("folder", metavar="[DIR]", type=options.FILE, default=".")
@click.option("--force", is_flag=True, help="Replace files that exist; an existing .gitignore is only added to.")
def command(folder: Path, force: bool) -> int:
    """Start a project in DIR, by default the current folder.

    It gets an agent, its test, flue.config.toml, .env.example, .gitignore and a README. Files that exist are kept.
    """
    from flue.cli.console import console
    from flue.project.config import CONFIG_FILE
    from flue.project.scaffold import is_template, scaffold

    for step in scaffold(folder, force=force):
        console.out(f"{step.verb:<8} {folder / step.name}{f'  ({step.remark})' if step.remark else ''}\n")

    dry_run = "" if is_template(folder / CONFIG_FILE) else " --model flue/echo"
    commands = [f"cd {shlex.quote(str(folder))}"] if folder.resolve() != Path.cwd() else []
    commands.append(f'flue run agent.py -m "Hello"{dry_run}')
    if is_template(folder / "test_agent.py"):
        commands.append("python -m pytest")
    console.out(
        "\nNext:\n"
        + "".join(f"  {line}\n" for line in commands)
        + "\nThat needs no key: flue/echo is a dry run, which repeats your message. For real answers, copy"
        "\n.env.example to .env and set FLUE_MODEL and your provider's key there.\n"
    )
    return console.exit_status(0)

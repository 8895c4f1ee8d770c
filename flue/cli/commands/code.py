"""`flue code`."""

from pathlib import Path
from typing import Any

import click

from flue.cli import options

_PROGRAM = click.Path(path_type=Path, exists=True, dir_okay=False, executable=True)


@click.command("code")
@click.option("-m", "--message", metavar="TEXT", help="The message, taken literally; - reads stdin.")
@click.option("-q", "--query", metavar="TEXT", help="The same as --message.")
@click.option("-c", "--conversation", metavar="ID", help="Continue this conversation, or with `last` the latest.")
@click.option("--id", metavar="ID", help="The conversation to create or continue [default: a new ULID].")
@click.option("--cwd", type=options.FOLDER, metavar="DIR", help="The workspace [default: the current folder].")
@click.option(
    "--mode",
    type=click.Choice(["agent", "ask", "plan"], case_sensitive=False),
    default="agent",
    help="ask and plan can only read [default: agent].",
)
@options.sandbox
@click.option("--ripgrep", type=_PROGRAM, metavar="PATH", help="The rg program, if not the one on the PATH.")
@click.option("--activate-skill", multiple=True, metavar="NAME", help="Follow this skill.")
@click.option("--activate-command", multiple=True, metavar="NAME", help="Send this command; the message is $ARGUMENTS.")
@click.option("--activate-subagent", multiple=True, metavar="NAME", help="Ask for the work to go to this subagent.")
@click.option("--activate-rule", multiple=True, metavar="PATH", help="Put this rule in force.")
@options.group(options.key, options.model, options.schema, options.attachments, options.output)
@options.group(
    options.limits, options.approval, options.decisions, options.store, options.recording, options.environment
)
def command(
    message: str | None,
    query: str | None,
    conversation: str | None,
    id: str | None,
    cwd: Path | None,
    mode: str,
    ripgrep: Path | None,
    activate_skill: tuple[str, ...],
    activate_command: tuple[str, ...],
    activate_subagent: tuple[str, ...],
    activate_rule: tuple[str, ...],
    **shared: Any,
) -> int:
    """Send one message to the built-in coding agent.

    It edits files in the workspace and runs commands in an isolated shell, without asking.

    \b
    Examples:
      flue code -m "Make tests/test_cart.py pass."
      flue code --mode ask -m "Where are refunds computed?"
      flue code --activate-command review -m "the last commit" --json
    """
    from flue.cli import session
    from flue.cli.coding import coding_agent
    from flue.runtime.options import RunInput
    from flue.workspace.status import ask_git_early

    flags = options.Flags(**shared)
    session.begin_output(flags)
    if message is not None and query is not None:
        raise click.UsageError("--message and --query are the same thing; drop one.")
    if conversation is not None and id is not None:
        raise click.UsageError("--conversation and --id both name the conversation; drop one.")
    text = session.read_message(message or query or "", flags)
    if not (text.strip() or activate_skill or activate_command or flags.approve or flags.reject):
        raise click.UsageError("say what to do with -m TEXT, --activate-skill or --activate-command.")
    project, trusted = session.enter_project(flags, cwd, needs_trust=True)
    workspace = cwd or Path.cwd()
    ask_git_early(workspace)
    rules: list[str] = []
    if activate_skill or activate_command or activate_subagent or activate_rule:
        from flue.workspace.context.activation import activate

        text, rules = activate(workspace, text, activate_skill, activate_command, activate_subagent, activate_rule)
    run_input = RunInput(
        message=text,
        attachments=session.read_attachments(flags),
        id=id if conversation is None else conversation,
        key=flags.key,
        approve=flags.approve,
        reject=flags.reject,
        must_exist=conversation is not None,
    )
    session.refuse_planted_store(flags, project)
    agent, run_options = coding_agent(
        workspace, flags, trusted=trusted, mode=mode, whole_checkout=cwd is None, ripgrep=ripgrep, rules=rules
    )
    return session.run_once(agent, run_input, project, session.make_options(flags, project, **run_options), flags)

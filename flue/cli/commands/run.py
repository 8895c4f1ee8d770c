"""`flue run`."""

from pathlib import Path
from typing import Any

import click
from msgspec import UNSET

from flue.cli import options
from flue.cli.environment import in_agent_environment


@click.command("run")
@click.argument("path", type=options.FILE)
@click.option("-m", "--message", metavar="TEXT", help="The message, taken literally; - reads stdin.")
@options.name
@click.option("--id", metavar="ID", help="The conversation to create or continue [default: a new ULID].")
@click.option("--data", metavar="JSON|@FILE", help="Creation data; ignored if the conversation exists.")
@click.option("--uid", metavar="UID", help="Continue only the instance with this uid.")
@click.option("--new", is_flag=True, help="Create only: fail if the conversation exists.")
@options.group(options.key, options.model, options.schema, options.attachments, options.output, options.limits)
@options.group(options.approval, options.decisions, options.store, options.recording, options.environment)
@in_agent_environment
def command(
    path: Path,
    message: str | None,
    name: str | None,
    id: str | None,
    data: str | None,
    uid: str | None,
    new: bool,
    **shared: Any,
) -> int:
    """Send one message to the agent or workflow in the Python file PATH.

    Activity goes to stderr. stdout holds only the reply, or what --display asks for.

    \b
    Examples:
      flue run agent.py -m "Hi there"
      flue run support.py -m "It fails on startup." --id support-4821
      flue run triage.py -m "Triage this." --id issue-7 --data '{"issue": 7}' --new --json
    """
    from flue.cli import session
    from flue.runner import runner  # noqa: F401  (our own imports come before the user's folder is on the path)
    from flue.runtime.options import RunInput

    flags = options.Flags(**shared)
    session.begin_output(flags)
    if message is None and not (flags.approve or flags.reject):
        raise click.UsageError("Missing option '-m' / '--message'.")
    input = RunInput(
        message=session.read_message(message or "", flags),
        attachments=session.read_attachments(flags),
        id=id,
        data=UNSET if data is None else session.read_data(data),
        uid=uid,
        new=new,
        key=flags.key,
        approve=flags.approve,
        reject=flags.reject,
    )
    project, _ = session.enter_project(flags, agent_file=path)
    run_options = session.make_options(flags, project, protected=(path.absolute(),))
    agent = session.import_agent(path, name, project, run_options)
    return session.run_once(agent, input, project, run_options, flags)

"""Installs flue and its peers, runs the benchmarks, and prints their results as Markdown."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click

from tests.benchmarks import (
    batch,
    bill,
    coding,
    features,
    frameworks,
    growth,
    installs,
    interfaces,
    protocols,
    report,
    store,
    workspace,
)

# A network namespace that has only loopback, so that no peer can reach anything but the scripted model.
OFFLINE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class Case(NamedTuple):
    measure: Callable[[Path], None]
    """Gets an empty folder, and prints its tables."""
    peers: tuple[installs.Install, ...] = ()


DEFAULT_CASES = {
    "frameworks": Case(frameworks.compare, frameworks.PEERS),
    "coding": Case(coding.compare, coding.PEERS),
    "native": Case(coding.compare_starts, coding.NATIVE_PEERS),
    "batch": Case(batch.compare, (installs.AIOHTTP,)),
    "bill": Case(bill.measure),
    "tools": Case(features.compare_nested_tools),
}
CASES = DEFAULT_CASES | {
    "features": Case(features.survey),
    "interfaces": Case(interfaces.survey),
    "large-batch": Case(batch.survey),
    "store": Case(store.survey),
    "growth": Case(growth.survey),
    "workspace": Case(workspace.survey),
    "mcp": Case(protocols.survey_mcp),
    "acp": Case(protocols.survey_acp, (installs.ACPX,)),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--here", is_flag=True, hidden=True, help="Measure in this process, and install nothing.")
def main(names, here):
    """Run the named cases, or else those that have bars: frameworks to tools.

    The exit status is 1 if a bar is missed or a case fails. Cases with peers need Linux, npm and micromamba.
    """
    if here:
        with tempfile.TemporaryDirectory(prefix="flue-benchmark-") as scratch:
            CASES[names[0]].measure(Path(scratch))
        sys.exit(1 if report.missed else 0)
    installs.install_flue()
    failed = [name for name in names or DEFAULT_CASES if not run_case(name)]
    click.echo(f"Missed a bar, or failed: {', '.join(failed)}." if failed else "No bar was missed.")
    sys.exit(1 if failed else 0)


def run_case(name):
    """Each case has a process of its own, so that the others still run if it fails."""
    peers = CASES[name].peers
    for peer in peers:
        try:
            peer.install()
        except (OSError, subprocess.CalledProcessError) as error:
            click.echo(f"could not install {peer.name}: {error}", err=True)
    started = time.monotonic()
    command = [*(OFFLINE if peers else ()), sys.executable, "-m", "tests.benchmarks", "--here", name]
    status = subprocess.run(command, cwd=installs.REPOSITORY).returncode
    click.echo(f"{name} took {time.monotonic() - started:.0f} s", err=True)
    return status == 0


if __name__ == "__main__":
    main(prog_name="python -m tests.benchmarks")

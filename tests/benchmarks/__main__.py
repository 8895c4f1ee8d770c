"""Installs flue and its peers, and prints the tables of docs/speed.md."""

import argparse
import tempfile
from pathlib import Path

from tests.benchmarks.comparison import compare
from tests.benchmarks.interfaces import survey
from tests.benchmarks.rig import install_flue, model_server

parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
parser.add_argument("table", nargs="?", choices=["peers", "interfaces"])
parser.add_argument("--runs", type=int, default=7, help="how many to take the median of")
parser.add_argument("--only", help="just the interfaces whose name holds this")
options = parser.parse_args()

flue = install_flue()
with tempfile.TemporaryDirectory() as scratch, model_server() as url:
    if options.table != "interfaces":
        compare(flue, Path(scratch), url, options.runs)
        print()
    if options.table != "peers":
        survey(flue, Path(scratch), url, options.runs, options.only)

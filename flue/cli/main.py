"""The first lines that a command runs."""

import gc
import signal
import sys
from typing import NoReturn

from flue.cli import STOP_SIGNALS


def main() -> NoReturn:
    # Held back until there is something that can answer them with an envelope.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    gc.disable()  # start-up makes no garbage worth looking for
    from flue.cli.root import dispatch

    dispatch(sys.argv[1:])

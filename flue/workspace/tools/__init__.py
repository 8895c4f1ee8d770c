"""The workspace tools. This module has what the context shares with them; `toolbox` has the tools themselves."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from msgspec import Meta

from flue.authoring.tools import ToolError

DEFAULT_NAMES = ("read", "write", "edit", "bash", "grep", "glob")
NAMES = (*DEFAULT_NAMES, "git")
"""An agent with a shell has no need of `git`, so that tool is offered only on request."""

LineNumber = Annotated[int, Meta(ge=1)]


@contextmanager
def os_errors_as_results(subject: str) -> Iterator[None]:
    """Turn an OSError into an error result about `subject`."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{subject}: no such file or folder.") from None
    except IsADirectoryError:
        raise ToolError(f"{subject} is a folder. Give the path of a file.") from None
    except OSError as error:
        advice = " Write it to a file and run that." if error.errno == errno.E2BIG else ""
        raise ToolError(f"{subject}: {error.strerror or error}.{advice}") from None

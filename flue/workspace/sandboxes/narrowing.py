"""The sandbox of a subagent, which may be narrower than its parent's but never wider."""

import copy

from flue.errors import FlueError
from flue.interfaces.sandbox import Sandbox
from flue.workspace.sandboxes.files import inside_any
from flue.workspace.sandboxes.isolated import Isolated
from flue.workspace.sandboxes.local import Local


def narrowed(parent: Sandbox, wanted: Sandbox) -> Local | None:
    """The sandbox to open for a subagent that asks for `wanted`, or None if it can share its parent's."""
    if not isinstance(parent, type(wanted)):
        # Going on could mean a shell on the host for an agent that asked for isolation.
        raise _refused("another kind of sandbox than its parent's; give both the same")
    if not (isinstance(parent, Local) and isinstance(wanted, Local)):
        if wanted.cwd != parent.cwd:
            raise _refused(f"the folder {wanted.cwd}, but a sandbox of your own is shared whole; give both the same")
        return None
    sandbox = copy.copy(parent)
    if wanted.has_explicit_cwd:
        if outside := [folder for folder in wanted.folders if not inside_any(folder, parent.folders)]:
            raise _refused(f"the folder {outside[0]}, which is outside its parent's workspace; name one inside it")
        sandbox.root = wanted.root
        sandbox.cwd = wanted.cwd
        sandbox.has_explicit_cwd = True
        sandbox.add_dirs = wanted.add_dirs
        sandbox.parent_folders = [*parent.parent_folders, *parent.folders]
    if isinstance(sandbox, Isolated) and isinstance(wanted, Isolated) and sandbox.network and not wanted.network:
        sandbox.network = False
    elif sandbox.root == parent.root and set(sandbox.folders) == set(parent.folders):
        return None
    sandbox.env = parent.env | wanted.env
    return sandbox


def _refused(what: str) -> FlueError:
    return FlueError("sandbox_unavailable", f"a subagent asks for {what}")

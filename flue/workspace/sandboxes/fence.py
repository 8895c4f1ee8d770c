"""The former name of `PathPolicy`."""

from flue.workspace.sandboxes.policy import PathPolicy

Fence = PathPolicy

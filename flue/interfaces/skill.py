"""A skill, as an agent file gives it to `use_skill`."""

import os

from msgspec import Struct


class Skill(Struct, frozen=True):
    """Instructions that the model loads when a task calls for them."""

    name: str
    description: str
    """What it is for and when to use it; all that the model sees at first."""
    instructions: str
    folder: str | os.PathLike[str] | None = None
    """Where its resource files are."""
    user_only: bool = False
    """The model is not told of it, and cannot activate it."""

    def __post_init__(self) -> None:
        if not self.name.strip() or not self.name.isprintable():
            raise ValueError(f"a skill's name must be printable text, not {self.name!r}")
        if not self.description.strip():
            raise ValueError("it has no description, so the model could not know when to use it")

"""Validators for the published schemas."""

import json

from jsonschema import Draft202012Validator

from tests.support.command import REPOSITORY

FOLDER = REPOSITORY / "docs/schemas"
ENVELOPE, EVENT = (
    Draft202012Validator(json.loads((FOLDER / name).read_text())) for name in ("envelope.json", "event.json")
)

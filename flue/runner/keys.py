"""What a key is bound to, so that it never gives the answer to another question."""

from msgspec import UNSET, Struct

from flue._util.text import canonical_json, digest, from_json, to_json
from flue.authoring.render import AgentSpec
from flue.envelope import Envelope
from flue.errors import FlueError, option
from flue.project.config import Project
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.run import DRY_RUN
from flue.store.store import Submission


class Terms(Struct, frozen=True):
    """What was asked for, besides the input."""

    model: str
    """Empty if no model is named."""
    schema: str | None = None
    """A digest of the result's schema."""

    def encode(self) -> str:
        return to_json(self).decode()


def terms_of(spec: AgentSpec, options: RunOptions, project: Project, last_model: str | None) -> Terms:
    """`spec` is the agent's first render for the message."""
    if spec.harness:
        model = options.model or spec.harness.model or ""
    else:
        kept = last_model if options.keep_model else None
        model = options.model or (spec.model and spec.model.model) or kept or project.config.default_model
    schema = options.result or spec.result
    return Terms(model.strip() if isinstance(model, str) else model.name, digest(schema.schema) if schema else None)


def input_digest(input: RunInput) -> str:
    data = None if input.data is UNSET else input.data
    return digest([input.message, canonical_json(data), input.attachments])


def was_dry_run(keyed: Submission, envelope: Envelope | None) -> bool:
    """A workflow's agents may have named real models, whatever it was asked to use."""
    if envelope and envelope.model:
        return envelope.model == DRY_RUN
    return DRY_RUN in (keyed.model, keyed.terms and from_json(keyed.terms, Terms).model)


def asks_for_real_model(asked: Terms, dry_run: Submission) -> bool:
    """A workflow may name no model and leave that to its agents. They are real unless they chose the dry run."""
    return asked.model != DRY_RUN if asked.model else was_dry_run(dry_run, None)


def check_terms(keyed: Submission, asked: Terms, *, is_dry_run: bool) -> None:
    """Refuse a completed key that was asked for in other terms. Format 1 stored none."""
    if keyed.terms is None:
        return
    stored = from_json(keyed.terms, Terms)
    differences = []
    if asked.model and stored.model != asked.model and not (is_dry_run and asked.model == DRY_RUN):
        differences.append(f"the model {stored.model or keyed.model}, not {asked.model}")
    if stored.schema != asked.schema:
        differences.append("another result schema" if stored.schema else "no result schema")
    if differences:
        message = f"the key {keyed.key!r} was completed with {' and with '.join(differences)}"
        raise FlueError("invalid_request", f"{message}; ask as before, or give a new {option('key')}")

"""What a key is bound to, so that it never gives the answer to another question."""

from msgspec import Struct

from flue._util.text import canonical_json, digest, from_json, to_json
from flue.authoring.render import AgentSpec
from flue.errors import FlueError, option
from flue.events import Settled
from flue.project.config import Project
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.run import DRY_RUN
from flue.store.store import Submission

OTHER_INSTRUCTIONS = "this answer was given under other instructions than the agent has now"


class Terms(Struct, frozen=True, omit_defaults=True):
    """The model and the result schema that a run asked for. A completed key is bound to them, and to its input."""

    model: str
    """Empty if no model is named."""
    schema: str | None = None
    """A digest of the result's schema."""
    instructions: str | None = None
    """A digest of the instructions of a batch's line. The key is not bound to them, since they may hold the date."""

    def encode(self) -> str:
        return to_json(self).decode()


def terms_of(spec: AgentSpec, options: RunOptions, project: Project, last_model: str | None) -> Terms:
    """`spec` is the agent's first render for the message."""
    if spec.harness:
        model = options.model or spec.harness.model or ""
    else:
        agents_model = spec.model.model if spec.model else None
        kept_model = last_model if options.keep_model else None
        model = options.model or agents_model or kept_model or project.config.default_model
    schema = options.result or spec.result
    return Terms(model.strip() if isinstance(model, str) else model.name, digest(schema.schema) if schema else None)


def stored_terms(submission: Submission) -> Terms | None:
    """None for a submission without a key, and for one that was stored in format 1."""
    return None if submission.terms is None else from_json(submission.terms, Terms)


def input_digest(input: RunInput) -> str:
    return digest([input.message, canonical_json(input.data_or_none), input.attachments])


def was_dry_run(submission: Submission, settled: Settled | None) -> bool:
    """Whether it asked for the dry run, and no real model answered. A workflow's agents may name their own."""
    terms = stored_terms(submission)
    asked_for_dry_run = DRY_RUN in (submission.model, terms and terms.model)
    return asked_for_dry_run and (settled is None or settled.envelope.model in (DRY_RUN, None))


def has_other_instructions(keyed: Submission, asked: Terms) -> bool:
    stored = stored_terms(keyed)
    return bool(stored and stored.instructions and asked.instructions and stored.instructions != asked.instructions)


def differences(keyed: Submission, asked: Terms, *, any_model: bool = False) -> str:
    """How the terms of a completed key differ from those asked for, in words. Empty if they do not."""
    if (stored := stored_terms(keyed)) is None:
        return ""
    found = []
    if asked.model and stored.model != asked.model and not any_model:
        found.append(f"the model {stored.model or keyed.model}, not {asked.model}")
    if stored.schema != asked.schema:
        found.append("another result schema" if stored.schema else "no result schema")
    return " and with ".join(found)


def check_terms(keyed: Submission, asked: Terms, *, any_model: bool) -> None:
    """Refuse a completed key that is now asked for with another model or result schema."""
    if difference := differences(keyed, asked, any_model=any_model):
        message = f"the key {keyed.key!r} was completed with {difference}"
        raise FlueError("invalid_request", f"{message}; ask as before, or give a new {option('key')}")

"""`use_model`."""

from collections.abc import Sequence

from flue.authoring.model_choice import ModelChoice
from flue.authoring.render import current
from flue.interfaces.model import Model, Thinking


def use_model(
    model: "str | Model | None" = None,
    *,
    thinking: Thinking | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    context_window: int | None = None,
    fallbacks: "Sequence[str | Model]" = (),
    compaction: bool = True,
) -> None:
    """Choose the model, as `"provider/model"` or a `Model`. It is read once per run, and `--model` overrides it."""
    render = current("use_model")
    render.claim("use_model")
    if render.harness:
        raise ValueError("use_harness() stands in place of use_model(); call only one")
    others = (fallbacks,) if isinstance(fallbacks, str) else tuple(fallbacks)
    render.model = ModelChoice(model, thinking, temperature, max_tokens, context_window, others, compaction)

"""`use_model`."""

from collections.abc import Mapping, Sequence
from typing import Any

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
    retries: int | None = None,
    tool_choice: str | None = None,
    provider_tools: Sequence[Mapping[str, Any]] = (),
    extra: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> None:
    """Choose the model, as `"provider/model"` or a `Model`. Each render may choose another; `--model` overrides it.

    `tool_choice` is `"auto"`, `"required"`, `"none"` or a tool's name. `provider_tools` are tools that the vendor runs,
    in the vendor's format. `extra` is merged into the body of each request, and `headers` into its headers.
    """
    spec = current("use_model")
    spec.claim("use_model")
    if spec.harness:
        raise ValueError("use_harness() stands in place of use_model(); call only one")
    spec.model = ModelChoice(
        model=model,
        thinking=thinking,
        temperature=temperature,
        max_tokens=max_tokens,
        context_window=context_window,
        fallbacks=(fallbacks,) if isinstance(fallbacks, str) else tuple(fallbacks),
        compaction=compaction,
        retries=retries,
        tool_choice=tool_choice,
        provider_tools=(provider_tools,) if isinstance(provider_tools, Mapping) else tuple(provider_tools),
        extra={} if extra is None else extra,
        headers={} if headers is None else headers,
    )

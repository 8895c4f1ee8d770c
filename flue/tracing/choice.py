"""Whether a run is traced, and through which provider."""

import os
import sys
from collections.abc import Callable

from flue._util.redaction import register_variables
from flue.runtime.run import Middleware


def tracing_middleware(notify: Callable[[str], object]) -> list[Middleware]:
    """The application's tracer provider if it has set one, else flue's own if an endpoint is named, else none."""
    has_application_provider = _has_application_provider()
    if not (has_application_provider or _wants_export()):
        return []
    try:
        from flue.tracing.middleware import Tracing

        if has_application_provider:
            return [Tracing()]
        from flue.tracing.export import own_provider
    except ImportError:
        notify('no spans are sent: install the extra `otel` (pip install ".[otel]" in a clone of flue)')
        return []
    if _setting("PROTOCOL") == "grpc":
        notify("no spans are sent: flue speaks OTLP over HTTP; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf")
        return []
    register_variables(dict(pair.partition("=")[::2] for pair in _setting("HEADERS").split(",")))
    try:
        return [Tracing(own_provider())]
    except ValueError as error:
        notify(f"no spans are sent: {error}. Correct the OTEL_* variables")
        return []


def _has_application_provider() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    unset = (trace.ProxyTracerProvider, trace.NoOpTracerProvider) if trace else ()
    return trace is not None and not isinstance(trace.get_tracer_provider(), unset)


def _wants_export() -> bool:
    is_off = (
        os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
    )
    return bool(_setting("ENDPOINT")) and not is_off


def _setting(name: str) -> str:
    return (
        os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    ).strip()

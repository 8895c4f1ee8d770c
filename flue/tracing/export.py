"""A tracer provider of flue's own, which sends spans where the standard OTEL_* variables say."""

import atexit
import functools
import logging
import os
import threading

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

_FLUSH_SECONDS = 1.2  # all that a collector which is down may add to the exit
_QUEUED_SPANS = 20_000  # a batch ends spans faster than the SDK's default queue of 2,048 is emptied


@functools.cache
def own_provider() -> TracerProvider:
    # Without a handler, Python would print a traceback for each failed export.
    logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "flue"}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    queue_size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=queue_size))

    # The thread is started now, because Python starts none once it is exiting.
    exiting = threading.Event()

    def flush() -> None:
        exiting.wait()
        provider.shutdown()

    flusher = threading.Thread(target=flush, name="flue-tracing", daemon=True)
    flusher.start()

    @atexit.register
    def wait_for_flush() -> None:
        exiting.set()
        flusher.join(_FLUSH_SECONDS)

    return provider

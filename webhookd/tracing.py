"""Spans for OpenTelemetry. Nothing of it is imported unless the standard variables name a receiver."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any

from webhookd.logs import log

_tracer: Any = None


def start_tracing() -> AbstractContextManager[object]:
    """Leaving the block sends what is left."""
    names_receiver = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("", "TRACES_"))
    is_off = (
        os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
    )
    return _tracing() if names_receiver and not is_off else nullcontext()


@contextmanager
def _tracing() -> Iterator[None]:
    global _tracer
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    try:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        transport = import_module(
            f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol == 'grpc' else 'http'}.trace_exporter"
        )
    except ImportError:
        # An operator may set these variables in every Pod, and that must not stop the webhook.
        log.warning("nothing is traced; install webhookd[tracing], or build the image with TRACING=true")
        yield
        return
    named = {"service.name": os.environ.get("OTEL_SERVICE_NAME") or "webhookd"}
    provider = TracerProvider(resource=Resource.create(named))
    provider.add_span_processor(BatchSpanProcessor(transport.OTLPSpanExporter()))
    _tracer = provider.get_tracer("webhookd")
    try:
        yield
    finally:
        _tracer = None
        provider.shutdown()


def is_tracing() -> bool:
    return _tracer is not None


def _span(name: str, kind: str, **options: Any) -> AbstractContextManager[Any]:
    from opentelemetry.trace import SpanKind

    # An exception's text may quote the object.
    span: AbstractContextManager[Any] = _tracer.start_as_current_span(
        name, kind=SpanKind[kind], record_exception=False, set_status_on_exception=False, **options
    )
    return span


def server_span(name: str, headers: Mapping[str, str]) -> AbstractContextManager[Any]:
    """Call it only while tracing."""
    from opentelemetry.propagate import extract

    return _span(name, "SERVER", context=extract(headers))


def client_span(name: str, host: str) -> AbstractContextManager[object]:
    return _span(name, "CLIENT", attributes={"server.address": host}) if _tracer else nullcontext()


def add_past_spans(spans: Iterable[tuple[str, float, float, Mapping[str, str]]]) -> None:
    """For what may have run in the worker. Each has a name, a monotonic start, its seconds and its attributes."""
    offset = time.time() - time.monotonic()
    for name, started, seconds, attributes in spans:
        start = int(((started or time.monotonic()) + offset) * 1e9)
        _tracer.start_span(name, start_time=start, attributes=attributes).end(start + int(seconds * 1e9))

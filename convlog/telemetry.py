"""OpenTelemetry spans, for an application that has set up a tracer, and measures, for a process that has metrics.

An application with a tracer has imported OpenTelemetry, so this module looks for it and never imports it.
A span holds no words unless `CONVLOG_TRACE_CONTENT` is "true", since erasure cannot reach a trace. That goes for an
error's message too.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_API = "opentelemetry.trace"

meter: Callable[..., None] | None = None  # set by a command that serves metrics


def measure(name: str, amount: float, *labels: str) -> None:
    """Add to one of the metrics that `monitoring/metrics.py` lists."""
    if meter:
        meter(name, amount, *labels)


class Span:
    """Attributes that are None are left out."""

    def __init__(self, api: Any, name: str, session: str, attributes: Mapping[str, Any], client: bool) -> None:
        kind = api.SpanKind.CLIENT if client else api.SpanKind.INTERNAL
        given = _given({"gen_ai.conversation.id": session, **attributes})
        self._api, self._span = api, api.get_tracer("convlog").start_span(name, kind=kind, attributes=given)
        self.wants_content = self._span.is_recording() and os.environ.get("CONVLOG_TRACE_CONTENT", "").lower() == "true"

    @contextmanager
    def around(self, ends: bool = True) -> Iterator[None]:
        """Spans and events within this block belong to it. A failure ends it in any case."""
        try:
            with self._api.use_span(self._span, record_exception=False, set_status_on_exception=False):
                yield
        except BaseException as failure:
            self.fail(failure)
            ends = True
            raise
        finally:
            if ends:
                self._span.end()

    def set(self, attributes: Mapping[str, Any]) -> None:
        self._span.set_attributes(_given(attributes))

    def fail(self, failure: BaseException | str) -> None:
        """A string is a kind of error, such as an HTTP status."""
        self.set({"error.type": failure if isinstance(failure, str) else type(failure).__qualname__})
        self._span.set_status(self._api.StatusCode.ERROR)


def is_on() -> bool:
    api = _api()
    return bool(api) and not isinstance(api.get_tracer_provider(), (api.ProxyTracerProvider, api.NoOpTracerProvider))


def start(name: str, session: str, attributes: Mapping[str, Any], *, client: bool = False) -> Span | None:
    return Span(_api(), name, session, attributes, client) if is_on() else None


def trace_id() -> str | None:
    """That of the current span, whoever started it."""
    context = (api := _api()) and api.get_current_span().get_span_context()
    return f"{context.trace_id:032x}" if context and context.is_valid else None


def _api() -> Any:
    api = sys.modules.get(_API)
    return api if api and hasattr(api, "use_span") else None  # another thread may be half way through importing it


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}

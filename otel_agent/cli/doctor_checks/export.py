"""Whether the configured endpoints take an export. A default endpoint is never contacted."""

import logging
import os
import re
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from otel_agent.cli.doctor_checks.check import Check

EXPORT_SECONDS = 3
_PREFIX = "OTEL_EXPORTER_OTLP_"
_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
}
_FIXED_PROTOCOLS = {"otlp_proto_grpc": "grpc", "otlp_proto_http": "http/protobuf"}
_STATUS = re.compile(r"StatusCode\.([A-Z_]+)|code: (\d{3})\b")
_DENIED = ("401", "403", "UNAUTHENTICATED", "PERMISSION_DENIED")
_NOT_SERVED = ("404", "405", "UNIMPLEMENTED")


class _StatusFromLog(logging.Handler):
    """Takes only the status from an exporter's log, because the rest may quote a secret header."""

    status: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if found := _STATUS.search(record.getMessage()):
            self.status = found[1] or found[2]


def _setting(signal: str, name: str) -> tuple[str, str]:
    """The variable that applies to this signal, and its value."""
    own = f"{_PREFIX}{signal.upper()}_{name}"
    variable = own if os.environ.get(own, "").strip() else _PREFIX + name
    return variable, os.environ.get(variable, "").strip()


def _export_nothing(signal: str, protocol: str, endpoint: str) -> str | None:
    """Send an empty export with the user's real settings. Return why it failed, or None."""
    module, name = _EXPORTERS[signal]
    package = f"opentelemetry.exporter.otlp.proto.{protocol.partition('/')[0]}"
    nothing: Any = []
    if signal == "metrics":
        nothing = import_module("opentelemetry.sdk.metrics.export").MetricsData([])
    logger, statuses = logging.getLogger("opentelemetry"), _StatusFromLog()
    logger.addHandler(statuses)
    try:
        make = getattr(import_module(f"{package}.{module}"), name)
        exporter = make(endpoint=endpoint, timeout=EXPORT_SECONDS)
        result = exporter.export(nothing)
        exporter.shutdown()
    except Exception as error:  # such as a certificate file that is not there
        return type(error).__name__
    finally:
        logger.removeHandler(statuses)
    return None if result.name == "SUCCESS" else statuses.status or "no answer"


def _fix(signal: str, variable: str, protocol: str, endpoint: str, why: str) -> str:
    url = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}")
    if why in _DENIED:
        return f"put the endpoint's credentials in {_PREFIX}HEADERS"
    if protocol == "grpc" and (url.port == 4318 or url.path.strip("/")):
        return f"this looks like an HTTP endpoint: set {_PREFIX}PROTOCOL=http/protobuf"
    if protocol != "grpc" and url.port == 4317:
        return f"4317 is the port for gRPC: set {_PREFIX}PROTOCOL=grpc, or use port 4318"
    if why in _NOT_SERVED:
        path = "" if protocol == "grpc" else f"make the URL end in /v1/{signal} just once, or "
        return f"{path}set OTEL_{signal.upper()}_EXPORTER=none if this backend takes no {signal}"
    if protocol == "grpc" and not url.scheme:
        return f"start the Collector; if it has no TLS, begin {variable} with http://"
    return f"start the Collector, or correct {variable} or {_PREFIX}PROTOCOL"


def _safe_url(endpoint: str) -> str | None:
    """The endpoint without its password and query, or None if it names no host."""
    try:
        url = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}")
        if not url.hostname or url.port == 0 or url.scheme not in ("", "http", "https"):
            return None
    except ValueError:
        return None
    return f"{url.scheme}{'://' * bool(url.scheme)}{url.netloc.rpartition('@')[2]}{url.path}"


def _check(signal: str) -> Check:
    chosen = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").strip() or "otlp"
    otlp = next((name.strip() for name in chosen.split(",") if "otlp" in name), None)
    if otlp is None:
        return Check("note", signal, f"the exporter is {chosen}, so there is no endpoint to try")
    variable, endpoint = _setting(signal, "ENDPOINT")
    if not endpoint:
        found = (
            "no endpoint is set, so none was tried: `otel-agent run` exports nothing, and "
            "opentelemetry-instrument sends to localhost"
        )
        return Check("note", signal, found, f"to export, set {variable}")
    protocol_variable, protocol = _setting(signal, "PROTOCOL")
    protocol = _FIXED_PROTOCOLS.get(otlp) or protocol or "grpc"
    if protocol not in _FIXED_PROTOCOLS.values():
        found = f"{protocol_variable} is {protocol[:40]!r}, which the SDK refuses"
        return Check("fail", signal, found, "write grpc or http/protobuf")
    if (shown := _safe_url(endpoint)) is None or (protocol != "grpc" and "://" not in endpoint):
        port = 4317 if protocol == "grpc" else 4318
        fix = f"write it like http://localhost:{port}, with no quotes"
        return Check("fail", signal, f"{variable} is not a URL", fix)
    if protocol != "grpc" and variable == f"{_PREFIX}ENDPOINT":
        endpoint, shown = (f"{url.removesuffix('/')}/v1/{signal}" for url in (endpoint, shown))
    if (why := _export_nothing(signal, protocol, endpoint)) is None:
        return Check("ok", signal, f"{shown} answers over {protocol}")
    found = f"{shown} took no export over {protocol} ({why})"
    return Check("fail", signal, found, _fix(signal, variable, protocol, endpoint, why))


def check_export() -> list[Check]:
    traces, metrics = map(_check, _EXPORTERS)
    if traces._replace(subject="metrics") == metrics:
        return [traces._replace(subject="traces and metrics")]
    return [traces, metrics]

"""Real OTel providers that export to memory."""

import os

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_agent
from otel_agent.capture import lifecycle, state


def ours(span, name, default=None):
    """An `otel_agent.` attribute."""
    return span.attributes.get(f"otel_agent.{name}", default)


class Telemetry:
    def __init__(self, monkeypatch, folder):
        self._monkeypatch, self._folder = monkeypatch, folder
        resource = Resource.create({"service.name": "test-agent"})
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meter_provider = MeterProvider([self.reader], resource, shutdown_on_exit=False)

    def start(self, config=None, **settings):
        """Instrument afresh. `max_rounds=3` sets OTEL_AGENT_MAX_ROUNDS; `config` is TOML text."""
        otel_agent.uninstrument()
        if config is not None:
            settings["config"] = self._folder / "otel-agent.toml"
            settings["config"].write_text(config, encoding="utf-8")
        for name, value in settings.items():
            text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
            self._monkeypatch.setenv(f"OTEL_AGENT_{name.upper()}", text)
        otel_agent.instrument(
            tracer_provider=self.tracer_provider, meter_provider=self.meter_provider
        )

    def close_runs(self):
        """As at exit."""
        if (session := state.session) is not None:
            lifecycle.close_all(session)
            if session.store is not None:
                assert session.store.flush(30)

    def ended(self, *operations):
        """The spans that have ended so far, in the order in which they began."""
        spans = sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)
        return [
            span
            for span in spans
            if not operations or span.attributes.get("gen_ai.operation.name") in operations
        ]

    def spans(self, *operations):
        """Close every run first."""
        self.close_runs()
        return self.ended(*operations)

    def runs(self):
        return self.spans("invoke_agent")

    def calls(self):
        return self.spans("chat", "embeddings", "text_completion", "generate_content")

    def tools(self):
        return self.spans("execute_tool")

    def run(self):
        (only,) = self.runs()
        return only

    def call(self):
        (only,) = self.calls()
        return only

    def points(self, name):
        if state.session is not None:
            state.session.backlog.drain()
        data = self.reader.get_metrics_data()
        return [
            point
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
        ]

    def total(self, name, **labels):
        """The sum of the counter `otel_agent.<name>` over the series that have these labels."""
        return sum(
            point.value
            for point in self.points(f"otel_agent.{name}")
            if labels.items() <= dict(point.attributes).items()
        )

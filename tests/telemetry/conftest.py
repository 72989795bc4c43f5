from contextlib import closing

import pytest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor

import otel_agent
from otel_agent.settings.definitions import CAPTURE_VARIABLE
from otel_agent.store.database import open_store
from otel_agent.store.evidence import read_evidence


@pytest.fixture
def capture(telemetry, monkeypatch):
    """Sets the conventions' switch. Returns a function that lists the log records so far."""

    def start(mode="SPAN_ONLY"):
        otel_agent.uninstrument()
        monkeypatch.setenv(CAPTURE_VARIABLE, mode)
        exporter, logs = InMemoryLogRecordExporter(), LoggerProvider(shutdown_on_exit=False)
        logs.add_log_record_processor(SimpleLogRecordProcessor(exporter))
        otel_agent.instrument(
            tracer_provider=telemetry.tracer_provider,
            meter_provider=telemetry.meter_provider,
            logger_provider=logs,
        )
        return lambda: [each.log_record for each in exporter.get_finished_logs()]

    return start


class Kept:
    def __init__(self, telemetry, path):
        self._telemetry, self.path = telemetry, path

    def start(self, content="all", **settings):
        self._telemetry.start(store=self.path, store_content=content, **settings)

    def query(self, sql):
        with closing(open_store(self.path, create=False)) as db:
            return db.execute(sql).fetchall()

    def all(self, *, close=True):
        """Each run's evidence, or None, oldest first."""
        if close:
            self._telemetry.close_runs()
        runs = self.query("SELECT id FROM runs ORDER BY start_ns")
        with closing(open_store(self.path, create=False)) as db:
            return [read_evidence(db, run) for (run,) in runs]

    def one(self):
        (only,) = self.all()
        return only


@pytest.fixture
def kept(telemetry, tmp_path):
    return Kept(telemetry, tmp_path / "runs.db")

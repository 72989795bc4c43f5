import sys

import pytest
from opentelemetry import trace

from tests.integrations.frameworks.model import Model


@pytest.fixture
def model(provider):
    return Model(provider)


@pytest.fixture
def telemetry(telemetry, monkeypatch):
    """With the global provider too, as under the launcher, so that libraries' own spans show."""
    import mcp  # noqa: F401

    monkeypatch.setattr(trace, "_TRACER_PROVIDER", telemetry.tracer_provider)
    if own := sys.modules.get("mcp.shared._otel"):
        monkeypatch.setattr(own, "_tracer", trace.get_tracer("mcp-python-sdk"))
    return telemetry

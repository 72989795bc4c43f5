"""Real conversations with real providers raise no finding."""

import pytest

from tests.diagnosis.programs import findings
from tests.integrations.clients.test_recordings import RECORDINGS, replay


@pytest.mark.skipif(not RECORDINGS, reason="the recordings are not on this machine")
def test_no_finding(telemetry):
    raised = {}
    for recording in RECORDINGS:
        for exchange in recording["exchanges"]:
            replay(exchange)
        if kinds := [found.kind for run in telemetry.runs() for found in findings(run)]:
            raised[recording["name"]] = kinds
        telemetry.exporter.clear()
    assert raised == {}

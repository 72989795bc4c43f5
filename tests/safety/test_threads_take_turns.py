"""Threads that share a run must take turns with its bookkeeping."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import otel_agent
from tests.support.agents import ask
from tests.support.provider import chat
from tests.support.telemetry import ours


def switch_threads_at_every_line(frame, event, _):
    if "/assembly/" not in frame.f_code.co_filename.replace("\\", "/"):
        return None
    time.sleep(0)
    return switch_threads_at_every_line


def test_a_shared_budget_and_its_totals_are_exact(telemetry, provider, client):
    def work(number):
        sys.settrace(switch_threads_at_every_line)
        try:
            with suppress(otel_agent.BudgetExceeded):
                ask(client, f"Question {number}")
        finally:
            sys.settrace(None)

    provider.respond = lambda _: chat()
    for _ in range(10):
        with otel_agent.run(max_rounds=4), ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))

    assert len(provider.requests) == len(telemetry.calls()) == 40
    totals = [(ours(run, "run.rounds"), ours(run, "run.input_tokens")) for run in telemetry.runs()]
    assert totals == [(4, 40)] * 10

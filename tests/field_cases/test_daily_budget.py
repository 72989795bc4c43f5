"""The daily budget holds, and holds nobody up, while another process has its file locked."""

import asyncio
from contextlib import contextmanager
from time import monotonic

import pytest

import otel_agent
from tests.field_cases.helpers import async_mock, held_by_another_process, mock
from tests.support.agents import ask

# A call takes ten input tokens, and so costs 0.1. The budget lets three go out.
CONFIG = 'max_daily_cost = 0.25\n[models."gpt-4o-mini"]\ninput = 10000\noutput = 0\n'


@pytest.fixture
def spend_db(telemetry, tmp_path):
    """The file, after one call."""
    telemetry.start(CONFIG)
    ask(mock(), "first")
    assert otel_agent.flush(60)
    path = tmp_path / "state" / "otel-agent" / "spend.db"
    assert path.exists()
    return path


@contextmanager
def no_long_wait():
    """The bound is far above a brief try at the lock, and far below a wait for it."""
    began = monotonic()
    yield
    assert monotonic() - began < 1.5


def test_a_call_does_not_wait_for_the_file(spend_db):
    client = mock()
    with held_by_another_process(spend_db), no_long_wait():
        ask(client, "second")


def test_an_async_call_does_not_block_its_loop(spend_db):
    async def main():
        client = async_mock()
        with held_by_another_process(spend_db), no_long_wait():
            await ask(client, "second")

    asyncio.run(main())


def test_a_budget_that_was_used_up_stays_used_up(spend_db):
    client = mock()
    ask(client, "second"), ask(client, "third")
    with held_by_another_process(spend_db), pytest.raises(otel_agent.BudgetExceeded):
        ask(client, "fourth")


def test_spend_counts_while_the_file_is_held_and_is_written_once_it_is_free(spend_db, programs):
    client = mock()
    ask(client, "second")
    with held_by_another_process(spend_db):
        ask(client, "third")
        with pytest.raises(otel_agent.BudgetExceeded) as stop:
            ask(client, "fourth")
    assert stop.value.value == pytest.approx(0.3)
    assert otel_agent.flush(60)

    source = """
        import otel_agent
        otel_agent.instrument()
        try:
            ask()
        except otel_agent.BudgetExceeded as stop:
            print(round(stop.value, 6))
    """
    assert programs.run(source, launcher=None).out == "0.3\n"

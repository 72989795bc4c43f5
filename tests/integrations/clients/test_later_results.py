"""Background responses and batches are counted once, however often they are fetched."""

import json
import math

import openai
import pytest

import otel_agent
from otel_agent.capture import background, lifecycle, state
from tests.integrations.clients import anthropic_wire
from tests.integrations.clients.mock_http import mock_client
from tests.integrations.clients.spans import tokens
from tests.support.provider import Send, chat, response, response_stream, tool_call, usage
from tests.support.telemetry import ours

SUBMIT = {"model": "gpt-4o-mini", "input": "Hello", "background": True}
DONE = response(id="resp_a", background=True)
RUNNING = {**DONE, "status": "in_progress", "output": [], "usage": None}


def connect(*replies):
    return mock_client("openai", "https://api.openai.com/v1", *replies)


def billed(telemetry):
    return [span for span in telemetry.spans() if tokens(span) != (None, None)]


def lines(*results):
    return Send(
        chunks=[json.dumps(each).encode() + b"\n" for each in results],
        headers={"content-type": "application/x-jsonl"},
    )


@pytest.mark.skipif(not hasattr(openai, "responses"), reason="this SDK has no Responses API")
class TestBackground:
    def test_a_call_that_is_polled_to_its_end_is_one_step(self, telemetry):
        client = connect(RUNNING, RUNNING, DONE, DONE)
        client.responses.create(**SUBMIT)
        statuses = [client.responses.retrieve("resp_a").status for _ in range(3)]
        assert statuses == ["in_progress", "completed", "completed"]
        (span,) = telemetry.ended("chat")
        assert billed(telemetry) == [span] and tokens(span) == (10, 5)
        assert (ours(span, "cost.source"), ours(span, "truncated_flags")) == ("table", ())
        assert ours(telemetry.run(), "run.rounds") == 1

    def test_a_call_that_another_process_made(self, telemetry):
        client = connect(RUNNING, DONE, DONE)
        for _ in range(3):
            client.responses.retrieve("resp_a")
        (span,) = billed(telemetry)
        assert (span.name, tokens(span)) == ("fetch_response gpt-4o-mini", (10, 5))

    def test_an_ordinary_response_is_not_counted_again(self, telemetry):
        stored = response(id="resp_a")
        client = connect(stored, stored, response(id="resp_b"))
        client.responses.create(model="gpt-4o-mini", input="Hello")
        client.responses.retrieve("resp_a")
        client.responses.retrieve("resp_b")
        assert len(billed(telemetry)) == 1

    @pytest.mark.parametrize(
        "give_up",
        [otel_agent.flush, lambda: lifecycle.tick(state.session, background.monotonic() + 61)],
        ids=["flush", "a minute without a poll"],
    )
    def test_a_call_that_nobody_polls_ends_without_a_cost(self, telemetry, give_up):
        client = connect(RUNNING, DONE, DONE)
        client.responses.create(**SUBMIT)
        give_up()
        (span,) = telemetry.ended("chat")
        assert (ours(span, "cost.source"), ours(span, "error.code")) == (None, None)
        client.responses.retrieve("resp_a")
        client.responses.retrieve("resp_a")
        assert [tokens(span) for span in billed(telemetry)] == [(10, 5)]

    def test_exit_before_the_result(self, telemetry):
        connect(RUNNING).responses.create(**SUBMIT)
        assert (ours(telemetry.call(), "cost.source"), ours(telemetry.call(), "error.code")) == (
            None,
            None,
        )

    def test_a_tool_loop_in_the_background_is_one_run(self, telemetry):
        call = tool_call("search")
        asks = response(id="resp_a", background=True, calls=[call])
        client = connect(RUNNING, asks, {**RUNNING, "id": "resp_b"}, {**DONE, "id": "resp_b"})
        client.responses.retrieve(client.responses.create(**SUBMIT).id)
        result = [{"type": "function_call_output", "call_id": call["id"], "output": "found"}]
        second = client.responses.create(
            **{**SUBMIT, "input": result}, previous_response_id="resp_a"
        )
        client.responses.retrieve(second.id)
        run = telemetry.run()
        assert [ours(run, f"run.{key}") for key in ("rounds", "tool_calls", "outcome")] == [
            2,
            1,
            "ok",
        ]

    @pytest.mark.parametrize("events_read", [1, 6])
    def test_a_stream_that_is_taken_up_again(self, telemetry, events_read):
        stream = response_stream(id="resp_a", background=True)
        client = connect(stream, stream, DONE)
        with client.responses.create(**SUBMIT, stream=True) as first:
            for _ in range(events_read):
                next(first)
        list(client.responses.retrieve("resp_a", stream=True, starting_after=0))
        client.responses.retrieve("resp_a")
        assert billed(telemetry) == [telemetry.call()]
        assert ours(telemetry.call(), "truncated_flags") == ()

    def test_a_poll_that_overtakes_the_stream(self, telemetry):
        client = connect(response_stream(id="resp_a", background=True), DONE)
        stream = client.responses.create(**SUBMIT, stream=True)
        client.responses.retrieve("resp_a")
        list(stream)
        assert len([span for span in telemetry.spans() if ours(span, "cost.amount")]) == 1

    def test_a_failure_that_only_the_poll_shows(self, telemetry):
        failed = {**RUNNING, "status": "failed", "error": {"code": "server_error", "message": "x"}}
        client = connect(RUNNING, failed)
        client.responses.retrieve(client.responses.create(**SUBMIT).id)
        assert ours(telemetry.call(), "error.code") == "provider_error"

    def test_the_calls_that_wait_are_bounded(self, telemetry, monkeypatch):
        monkeypatch.setattr(background, "MAX_WAITING", 3)
        client = connect(*({**RUNNING, "id": f"resp_{n}"} for n in range(10)))
        for n in range(10):
            client.responses.create(**{**SUBMIT, "input": f"Task {n}"})
        assert len(background.results_of(state.session).waiting) == 3
        background.stop_waiting(state.session, math.inf)
        assert len(telemetry.ended("chat")) == 10


def batch(status="completed", **more):
    counts = {"total": 1000, "completed": 1000, "failed": 0}
    return {
        "id": "batch_a",
        "status": status,
        "request_counts": counts,
        "output_file_id": "file_a",
        **more,
    }


@pytest.mark.skipif(not hasattr(openai, "batches"), reason="this SDK has no batches")
class TestOpenAIBatch:
    RESULTS = lines(
        *(
            {"custom_id": f"{n}", "response": {"body": chat(usage=usage(1000, 100))}}
            for n in range(3)
        )
    )

    def test_its_total_is_counted_once_at_the_batch_price(self, telemetry):
        telemetry.start(max_run_tokens=10)  # the money is spent: no guard may raise here
        done = batch(model="gpt-4o-mini", usage={"input_tokens": 10**6, "output_tokens": 10**5})
        client = connect({**done, "status": "in_progress"}, done, done, self.RESULTS)
        for _ in range(3):
            client.batches.retrieve("batch_a")
        client.files.content("file_a").read()
        (span,) = billed(telemetry)
        assert (span.name, tokens(span)) == ("batch gpt-4o-mini", (10**6, 10**5))
        assert ours(span, "cost.amount") == pytest.approx((0.15 + 0.06) / 2)
        assert (ours(span, "cost.source"), ours(span, "context.window_share")) == ("table", None)
        assert ours(telemetry.run(), "run.findings") in ((), ("over_budget",))

    def test_its_total_is_not_one_long_context(self, telemetry):
        long_context = "long_context = { above = 200000, input = 2 }"
        tiers = "service_tiers.batch = { input = 0.5 }"
        telemetry.start(config=f"[models.m]\ninput = 1\noutput = 0\n{long_context}\n{tiers}")
        connect(batch(model="m", usage={"input_tokens": 10**6})).batches.retrieve("batch_a")
        (span,) = billed(telemetry)
        assert (ours(span, "cost.amount"), ours(span, "cost.source")) == (0.5, "estimated")

    def test_without_a_total_its_output_file_is_counted(self, telemetry):
        client = connect(batch(), self.RESULTS, self.RESULTS, self.RESULTS)
        client.batches.retrieve("batch_a")
        for file in ("file_other", "file_a", "file_a"):
            assert client.files.content(file).read() == b"".join(self.RESULTS.chunks)
        assert [tokens(span) for span in billed(telemetry)] == [(3000, 300)]


class TestAnthropicBatch:
    URL = "https://api.anthropic.com"

    def batches(self, count, times):
        succeeded = {"type": "succeeded", "message": anthropic_wire.message()}
        results = lines(
            *({"custom_id": f"{n}", "result": succeeded} for n in range(count)),
            {"custom_id": "last", "result": {"type": "expired"}},
        )
        ended = {"id": "b", "results_url": f"{self.URL}/v1/messages/batches/b/results"}
        messages = mock_client("anthropic", self.URL, *[ended, results] * times).messages
        if not hasattr(messages, "batches"):
            pytest.skip("this SDK has no batches")
        return messages.batches

    def test_its_results_are_counted_once_at_the_batch_price(self, telemetry):
        batches = self.batches(600, times=2)
        assert [len(list(batches.results("b"))) for _ in range(2)] == [601, 601]
        (span,) = billed(telemetry)
        assert tokens(span) == (6000, 3000)
        assert ours(span, "cost.amount") == pytest.approx((6000 + 3000 * 5) / 2e6)

    def test_read_in_part_and_then_in_whole(self, telemetry):
        batches = self.batches(10, times=2)
        first = batches.results("b")
        next(first)
        first.http_response.close()
        list(batches.results("b"))
        part, rest = map(tokens, billed(telemetry))
        assert (part[0] + rest[0], part[1] + rest[1]) == (100, 50)

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.trace import StatusCode

import otel_agent
from tests.support.agents import ask
from tests.support.provider import chat, chat_stream, error
from tests.support.telemetry import ours


@pytest.fixture(autouse=True)
def always_answers(provider):
    provider.respond = lambda _: chat()


def test_a_block_is_one_run_under_the_programs_span(telemetry, client):
    tracer = telemetry.tracer_provider.get_tracer("app")
    labels = {"task_id": 42, "session": "s-1", "config_version": "v7"}
    with tracer.start_as_current_span("request") as outer, otel_agent.run("triage", **labels):
        ask(client, "one")
        with tracer.start_as_current_span("phase") as inner:
            ask(client, "two")

    (run,) = telemetry.ended("invoke_agent")
    assert (run.name, run.parent.span_id) == ("invoke_agent triage", outer.context.span_id)
    parents = [call.parent.span_id for call in telemetry.calls()]
    assert parents == [run.context.span_id, inner.context.span_id]
    assert (ours(run, "run.task_id"), ours(run, "run.config_version")) == ("42", "v7")
    assert run.attributes["gen_ai.conversation.id"] == "s-1"


def test_decorators_and_async_blocks(telemetry, client, async_client):
    shared = otel_agent.run("block")

    @otel_agent.run
    def plain():
        return ask(client).id

    @otel_agent.run("generator")
    def pieces():
        yield ask(client).id
        yield ask(client, "more").id

    @otel_agent.run("coroutine")
    async def gathers(client):
        await asyncio.gather(ask(client, "a"), ask(client, "b"), ask(client, "c"))

    async def block(client):
        async with shared:
            await ask(client)

    async def main():
        async with async_client() as client:
            await gathers(client)
            await asyncio.gather(block(client), block(client))

    assert [plain(), *pieces()] == ["chatcmpl-1"] * 3
    asyncio.run(main())
    runs = [
        (run.name.split()[1], ours(run, "run.rounds")) for run in telemetry.ended("invoke_agent")
    ]
    assert runs == [
        ("test-agent", 1),
        ("generator", 2),
        ("coroutine", 3),
        ("block", 1),
        ("block", 1),
    ]


def test_threads_and_pools_join_the_run_that_gave_them_work(telemetry, client):
    with ThreadPoolExecutor(1) as pool:
        with otel_agent.run("first"):
            pool.submit(ask, client, "a").result()
            thread = threading.Thread(target=ask, args=(client, "b"))
            thread.start()
            thread.join()
        with otel_agent.run("second"):
            pool.submit(ask, client, "c").result()
            pool.submit(ask, client, "d").result()
        pool.submit(ask, client, "e").result()

    runs = [(ours(run, "run.kind"), ours(run, "run.rounds")) for run in telemetry.runs()]
    assert runs == [("explicit", 2), ("explicit", 2), ("inferred", 1)]


@pytest.mark.parametrize(
    ("raised", "outcome"),
    [(KeyError("x"), "failed"), (KeyboardInterrupt(), "unfinished"), (SystemExit(0), "ok")],
)
def test_an_exception_passes_through_and_sets_the_outcome(telemetry, client, raised, outcome):
    with pytest.raises(type(raised)) as caught, otel_agent.run():
        ask(client)
        raise raised

    assert caught.value is raised
    assert ours(telemetry.run(), "run.outcome") == outcome
    assert (telemetry.run().status.status_code is StatusCode.ERROR) == (outcome == "failed")


def test_a_failed_last_call_fails_the_run_even_if_caught(telemetry, provider, client):
    provider.will(error(401))
    with otel_agent.run(), pytest.raises(Exception, match="401"):
        ask(client)
    run = telemetry.run()
    assert (ours(run, "run.outcome"), ours(run, "error.code")) == ("failed", "auth")


def test_a_child_run_rolls_up_once(telemetry, client):
    with otel_agent.run("parent", task_id="t"):
        ask(client, "a")
        with otel_agent.run("child"):
            ask(client, "b")
            ask(client, "c")

    parent, child = telemetry.runs()
    one = ours(parent, "run.cost")
    assert (child.parent.span_id, ours(child, "run.task_id")) == (parent.context.span_id, "t")
    assert ours(child, "run.cost") == pytest.approx(2 * one)
    assert ours(parent, "run.total_cost") == pytest.approx(3 * one)
    assert telemetry.total("cost") == pytest.approx(3 * one)


def test_a_stream_that_leaves_the_block_still_counts_in_it(telemetry, provider, client):
    provider.will(chat_stream())
    with otel_agent.run():
        stream = ask(client, stream=True)
    assert telemetry.ended() == []
    list(stream)
    assert ours(telemetry.ended("invoke_agent")[0], "run.output_tokens") == 5


def test_without_instrumentation_it_does_nothing():
    with otel_agent.run("idle"):
        assert otel_agent.run(lambda: 3)() == 3
    assert otel_agent.flush()

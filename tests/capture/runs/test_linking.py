"""Which calls share a run, which are repeats, and when a run ends."""

import asyncio
import threading
from contextlib import suppress
from time import monotonic

import openai
import pytest

import otel_agent
from otel_agent.assembly import linking
from otel_agent.capture import lifecycle, state
from tests.support.agents import ask, tool_loop, user
from tests.support.provider import chat, error, response, tool_call
from tests.support.telemetry import ours

FIX = user("That was not valid JSON. Try again.")


@pytest.fixture(autouse=True)
def always_prompt(monkeypatch, provider):
    """However loaded the machine is."""
    monkeypatch.setattr(linking, "PROMPTLY_NS", 10**12)
    provider.respond = lambda _: chat()


def said(text="Done."):
    return [{"role": "assistant", "content": text}]


def answer(call, text="found"):
    result = {"role": "tool", "tool_call_id": call["id"], "content": text}
    return [{"role": "assistant", "tool_calls": [call]}, result]


def rounds(telemetry):
    return [ours(run, "run.rounds") for run in telemetry.runs()]


def tries(telemetry):
    return [ours(call, "retry_count") for call in telemetry.calls()]


def test_a_text_loop_is_one_run_and_a_slow_chat_is_many(telemetry, client, monkeypatch):
    def talk(opening):
        messages = user(opening)
        for n in range(3):
            ask(client, messages)
            messages += said() + user(f"Observation {n}")

    talk("loop")
    monkeypatch.setattr(linking, "PROMPTLY_NS", 0)
    talk("chat")
    assert rounds(telemetry) == [3, 1, 1, 1]
    assert tries(telemetry) == [0] * 6


def test_a_scratchpad_in_one_message_is_one_run(telemetry, client):
    for steps in range(3):
        ask(client, "Question: why?" + "\nDone.\nObservation: x" * steps)
    assert rounds(telemetry) == [3]


def test_a_named_response_links_calls(telemetry, provider, client):
    call = tool_call("look")
    provider.will(response(calls=[call]), response())
    first = client.responses.create(model="m", input="Go")
    result = {"type": "function_call_output", "call_id": call["id"], "output": "found"}
    client.responses.create(model="m", input=[result], previous_response_id=first.id)

    assert rounds(telemetry) == [2]
    assert ours(telemetry.run(), "run.tool_calls") == 1
    assert ours(telemetry.run(), "run.truncated_flags") == ()


def test_a_trimmed_history_stays_in_its_run_and_is_flagged(telemetry, provider, client):
    calls = [tool_call("look", {"n": n}) for n in range(2)]
    provider.will(*(chat(calls=[call]) for call in calls))
    for history in ([], answer(calls[0]), answer(calls[1])):
        ask(client, user() + history)

    assert rounds(telemetry) == [3]
    assert [ours(call, "truncated_flags") for call in telemetry.calls()][1:] == [
        (),
        ("context_trimmed",),
    ]


@pytest.mark.parametrize(
    "later",
    [
        [user() + FIX, user() + FIX],
        [user() + FIX, user() + user("Reply with JSON only.")],
        [user("Hello\n\nReply with JSON only."), user("Hello\n\nOnly valid JSON, no fences.")],
    ],
)
def test_corrections_are_repeats_and_their_replies_are_waste(telemetry, client, later):
    for messages in (user(), *later):
        ask(client, messages)

    run = telemetry.run()
    assert tries(telemetry) == [0, 1, 2]
    assert ours(telemetry.calls()[2], "retry_reasons") == ("output_rejected",) * 2
    assert (ours(run, "run.outcome"), ours(run, "run.retry_count")) == ("degraded", 2)
    assert ours(run, "run.wasted_cost") == pytest.approx(ours(run, "run.cost") * 2 / 3)
    assert telemetry.total("retries", level="reask") == 2


def test_the_same_request_after_an_error_is_a_repeat(telemetry, provider, client):
    provider.will(*[error(429)] * 4)
    with suppress(openai.RateLimitError):
        ask(client)
    ask(client)

    assert tries(telemetry) == [2, 2]
    assert ours(telemetry.run(), "run.retry_count") == 4 == len(provider.requests) - 1
    assert ours(telemetry.run(), "run.outcome") == "degraded"


@pytest.mark.parametrize(
    "requests",
    [
        ["Pick a name"] * 3,
        ["Sort: apple", "Sort: apple pie", "Sort: apple pie crust"],
        [[{"role": "system", "content": "Sort."}, *user(item)] for item in "abc"],
    ],
)
def test_sampling_and_batches_are_not_repeats(telemetry, client, requests):
    for request in requests:
        ask(client, request)
    assert (rounds(telemetry), tries(telemetry)) == ([1] * 3, [0] * 3)


def test_another_threads_request_is_not_a_repeat(telemetry, provider, client):
    provider.will(error(400))
    with suppress(openai.BadRequestError):
        ask(client)
    thread = threading.Thread(target=ask, args=(client,))
    thread.start()
    thread.join()
    assert [ours(run, "run.outcome") for run in telemetry.runs()] == ["failed", "ok"]


def test_a_failed_run_that_starts_over_is_a_retry_of_the_run(telemetry, provider, client):
    provider.will(chat(calls=[tool_call("look")]), error(400), chat(calls=[tool_call("look")]))
    with suppress(openai.BadRequestError):
        tool_loop(client, {"look": lambda: "found"})
    tool_loop(client, {"look": lambda: "found"})

    found = [(ours(run, "run.outcome"), ours(run, "run.retry_count")) for run in telemetry.runs()]
    assert found == [("failed", 0), ("ok", 1)]
    assert telemetry.total("retries", level="run") == 1


def test_runs_close_when_they_are_due(telemetry, provider, client):
    provider.will(chat(), error(400), chat(calls=[tool_call("look")]))
    for text in ("answered", "failed", "awaits a tool"):
        with suppress(openai.BadRequestError):
            ask(client, text)

    closed = []
    for seconds in (0, 31, 91, 601):
        lifecycle.tick(state.session, monotonic() + seconds)
        closed.append([ours(run, "run.outcome") for run in telemetry.ended("invoke_agent")])
    assert closed == [[], ["ok"], ["ok", "failed"], ["ok", "failed", "unfinished"]]


def test_a_forced_tool_call_is_an_answer(telemetry, provider, client):
    provider.will(chat(calls=[tool_call("extract")]))
    ask(client, tool_choice={"type": "function", "function": {"name": "extract"}})
    assert ours(telemetry.run(), "run.outcome") == "ok"


def test_flush_leaves_another_threads_loop_open(telemetry, provider, client):
    provider.will(chat(calls=[tool_call("look")]))

    def flush_elsewhere():
        thread = threading.Thread(target=otel_agent.flush)
        thread.start()
        thread.join()

    tool_loop(client, {"look": flush_elsewhere})
    assert otel_agent.flush(60)
    assert [ours(run, "run.rounds") for run in telemetry.ended("invoke_agent")] == [2]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_crash_fails_only_its_own_thread_or_task(telemetry, client, async_client):
    thread = threading.Thread(target=lambda: ask(client, "thread").missing)
    ask(client, "main")
    thread.start()
    thread.join()

    async def job(client, crashes):
        await ask(client, f"task {crashes}")
        assert not crashes

    async def main():
        async with async_client() as client:
            await asyncio.gather(job(client, True), job(client, False), return_exceptions=True)

    asyncio.run(main())
    assert [ours(run, "run.outcome") for run in telemetry.runs()] == [
        "ok",
        "failed",
        "failed",
        "ok",
    ]


def test_marked_runs_with_the_same_messages_and_ids_keep_their_own_tools(
    telemetry, provider, async_client
):
    call = tool_call("search", {}, "call_0")
    provider.will(chat(calls=[call]), chat(calls=[call]))

    async def job(client, size, asked, may_begin, may_answer):
        with otel_agent.run(str(size)):
            await may_begin.wait()
            await asyncio.create_task(ask(client))  # frameworks give each call a task of its own
            asked.set()
            await may_answer.wait()
            await asyncio.create_task(ask(client, user() + answer(call, "x" * size)))

    async def main():
        start, first, second, done = (asyncio.Event() for _ in range(4))
        start.set()
        async with async_client() as client:
            later = asyncio.create_task(job(client, 2, second, first, done))
            await job(client, 1, first, start, second)
            done.set()
            await later

    asyncio.run(main())
    names = {run.context.span_id: run.name for run in telemetry.runs()}
    tools = {names[tool.parent.span_id]: tool for tool in telemetry.tools()}
    sizes = {name: ours(tool, "tool.result_chars") for name, tool in tools.items()}
    assert sizes == {"invoke_agent 1": 1, "invoke_agent 2": 2}

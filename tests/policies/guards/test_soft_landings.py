import asyncio
import copy
import socket

import openai
import pytest

import otel_agent
from otel_agent import BudgetExceeded
from otel_agent.policies.guards import LAST_ROUND_NOTICE
from otel_agent.records.text import estimate_tokens
from tests.support.agents import ask, tool_loop, user
from tests.support.provider import Send, chat, chat_stream, error, response, tool_call
from tests.support.telemetry import ours

LOOK = {"look": lambda: "found"}


def looks_until_tools_are_off(received):
    off = received.body.get("tool_choice") == "none"
    return chat("Half done.") if off else chat(calls=[tool_call("look")])


def test_with_every_option_off_the_requests_are_the_same_bytes(telemetry, provider, client):
    def requests():
        provider.requests.clear()
        provider.will(
            error(429), chat(calls=[tool_call("look", id="call_1")]), chat(), chat_stream()
        )
        tool_loop(client, {"look": lambda: "long " * 20_000})
        list(ask(client, stream=True))
        return list(provider.requests)

    traced = requests()
    otel_agent.uninstrument()
    assert requests() == traced
    assert len(traced) == 4


def test_near_the_budget_a_flag_a_callback_and_a_cheaper_model(telemetry, provider, client):
    provider.respond = looks_until_tools_are_off
    seen = []
    guards = {
        "max_rounds": 5,
        "fallback_model": "cheap",
        "on_near_budget": lambda *a: seen.append(a),
    }
    with pytest.raises(BudgetExceeded), otel_agent.run(**guards):
        tool_loop(client, LOOK)

    assert [request.body["model"] for request in provider.requests] == ["gpt-4o-mini"] * 4 + [
        "cheap"
    ]
    assert seen == [("OTEL_AGENT_MAX_ROUNDS", 4, 5)]
    assert ours(telemetry.run(), "run.near_budget")
    last = telemetry.calls()[-1]
    assert (last.name, ours(last, "guard.actions")) == ("chat cheap", ("fallback_model",))


def test_a_callback_by_name_that_fails_harms_nothing(telemetry, provider, client, caplog):
    telemetry.start(max_run_tokens=16, on_near_budget="math:sqrt")
    provider.will(chat())
    assert ask(client).id == "chatcmpl-1"
    assert "the on_near_budget callback failed (TypeError)" in caplog.text


def test_a_last_round_with_tools_off(telemetry, provider, client):
    telemetry.start(max_rounds=2, last_round="yes")
    provider.respond = looks_until_tools_are_off
    assert tool_loop(client, LOOK) == "Half done."

    assert provider.requests[-1].body["messages"][-1] == user(LAST_ROUND_NOTICE)[0]
    assert [ours(call, "guard.actions") for call in telemetry.calls()] == [
        None,
        None,
        ("last_round",),
    ]
    assert ours(telemetry.run(), "run.outcome") == "stopped"


def test_there_is_only_one_last_round(telemetry, provider, client):
    telemetry.start(max_rounds=2, last_round=True)
    provider.respond = lambda _: chat(calls=[tool_call("look")])
    with pytest.raises(BudgetExceeded):
        tool_loop(client, LOOK)
    assert len(provider.requests) == 3


@pytest.mark.parametrize("hook", [otel_agent.tool("look"), lambda function: function])
def test_a_cap_on_tool_results(telemetry, provider, client, hook):
    telemetry.start("[tools.whole]\nmax_result_tokens = 5000", max_tool_result_tokens=100)
    provider.will(chat(calls=[tool_call("look")]), chat(calls=[tool_call("whole")]), chat())
    tool_loop(client, {"look": hook(lambda: "word " * 2000), "whole": lambda: "word " * 2000})

    _, _, look, _, whole = (
        message.get("content") for message in provider.requests[2].body["messages"]
    )
    assert look == provider.requests[1].body["messages"][2]["content"]
    assert look.startswith("word " * 80)
    assert "clipped to about 100 of 2,500 tokens" in look
    assert whole == "word " * 2000
    assert "tool_result" in ours(telemetry.run(), "run.truncated_flags")
    assert telemetry.total("truncations", flag="tool_result") == 1


def test_responses_are_edited_and_the_programs_list_is_not(telemetry, provider, client):
    telemetry.start(max_tool_result_tokens=10, max_rounds=1, last_round=True)
    call = tool_call("look")
    provider.will(response(calls=[call]), response())
    options = {"model": "m", "tools": [{"type": "function", "name": "look"}]}
    first = client.responses.create(input="Go", **options)
    results = [{"type": "function_call_output", "call_id": call["id"], "output": "x" * 999}]
    before = copy.deepcopy(results)
    client.responses.create(input=results, previous_response_id=first.id, **options)

    sent = provider.requests[1].body
    assert (sent["tool_choice"], sent["input"][1]["content"]) == ("none", LAST_ROUND_NOTICE)
    assert "clipped" in sent["input"][0]["output"]
    assert results == before


@pytest.mark.parametrize("result", ["word " * 999, "漢字" * 999, {"rows": list(range(999))}])
def test_clip(result):
    short = otel_agent.clip(result, 50)
    kept, marker = short.rsplit("\n", 1)
    assert 45 <= estimate_tokens(kept) <= 50
    assert marker.startswith("[otel_agent: result clipped")
    assert otel_agent.clip(short, 50) == short
    assert otel_agent.clip("fits", 50) == "fits"


@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (error(500), openai.InternalServerError),
        (Send(hang_up=True), openai.APIConnectionError),
        (Send(chat(), delay=30), openai.APITimeoutError),
    ],
)
def test_a_request_that_reached_the_server_is_not_resent(
    telemetry, provider, client, async_client, reply, raised
):
    telemetry.start(resend="unsent")
    provider.will(reply, reply)
    timeout = openai.Timeout(60, read=0.2 if reply.delay else 60)

    async def main():
        async with async_client() as client:
            await ask(client, timeout=timeout)

    with pytest.raises(raised):
        ask(client, timeout=timeout)
    with pytest.raises(raised):
        asyncio.run(main())
    for call in telemetry.calls():
        assert (ours(call, "retry_count"), ours(call, "guard.actions")) == (0, ("resend_withheld",))
    assert len(provider.requests) <= len(telemetry.calls()) == 2


def test_a_request_that_never_left_is_resent(telemetry):
    telemetry.start(resend="unsent")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(openai.APIConnectionError):
            ask(openai.OpenAI(base_url=url, api_key="test", max_retries=1))
    assert ours(telemetry.call(), "retry_count") == 1


def test_asking_for_stream_usage_hides_the_extra_chunk(telemetry, provider, client, async_client):
    telemetry.start(stream_usage=True)
    provider.respond = lambda received: chat_stream(with_usage="stream_options" in received.body)

    async def main():
        async with async_client() as client:
            return [chunk async for chunk in await ask(client, "async", stream=True)]

    raw = client.chat.completions.with_raw_response.create(model="m", messages=user(), stream=True)
    for chunks in (list(raw.parse()), list(ask(client, "sync", stream=True)), asyncio.run(main())):
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Done."
    *_, last = ask(client, "asked", stream=True, stream_options={"include_usage": True})

    assert last.usage.prompt_tokens == 10
    assert [call.attributes["gen_ai.usage.input_tokens"] for call in telemetry.calls()] == [10] * 4
    assert [ours(call, "guard.actions") for call in telemetry.calls()] == [
        ("stream_usage",)
    ] * 3 + [None]

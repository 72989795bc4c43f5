"""Servers that speak Chat Completions each in their own way."""

import pytest

from otel_agent.formats.openai_chat import ChatReader
from tests.integrations.clients.spans import tokens
from tests.support.agents import ask
from tests.support.provider import chat, chat_stream, chunk, error, sse, usage
from tests.support.telemetry import ours


def delta(name=None, arguments="", **more):
    return chunk(
        delta={"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}
    )


@pytest.mark.parametrize(
    "deltas",
    [
        pytest.param([delta("f", "{}", id="a"), delta("g", "{}", id="b")], id="no index"),
        pytest.param(
            [delta("f", "{}", id="a", index=1), delta("g", "{}", id="b", index=2)], id="from 1"
        ),
        pytest.param(
            [delta("f", "{}", id="a", index=0), delta("g", "{}", id="b", index=0)], id="all 0"
        ),
        pytest.param([delta("f", "{}", id=""), delta("g", "{}", id="")], id="no index or id"),
        pytest.param(
            [delta("f", "{}", id="", index=0), delta("g", "{}", id="", index=0)], id="all 0, no id"
        ),
        pytest.param(
            [
                delta("f", "{", id="a", index=0),
                delta("g", "{", id="b", index=1),
                delta("", "}", id="", index=0),
                delta("g", "}", id="b", index=1),
                delta(id="", index=2),
            ],
            id="interleaved, with an empty tail",
        ),
    ],
)
def test_streamed_tool_calls_are_neither_merged_nor_made_up(deltas):
    accumulator = ChatReader().accumulator()
    for event in (*deltas, chunk(finish="stop")):
        accumulator.add(event)
    calls = ChatReader().read_reply(accumulator.body()).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("f", "{}"), ("g", "{}")]


@pytest.mark.parametrize(
    "last",
    [
        pytest.param({"choices": [{"finish_reason": "stop", "usage": usage(7, 3)}]}, id="Moonshot"),
        pytest.param(chunk(finish="stop", x_groq={"usage": usage(7, 3)}), id="Groq"),
        pytest.param(chunk("ne.", x_groq={"usage": usage(7, 3)}), id="Groq, beside text"),
        pytest.param(chunk(choices=[], usage=usage(7, 3)), id="OpenAI"),
        pytest.param(chunk("ne.", finish="stop", usage=usage(7, 3)), id="beside text"),
    ],
)
def test_usage_is_found_wherever_a_stream_puts_it(telemetry, provider, client, last):
    provider.will(sse(chunk("Do", usage=usage(0, 0)), last))
    list(ask(client, stream=True))
    assert tokens(telemetry.call()) == (7, 3)
    assert ours(telemetry.call(), "usage.estimated_output_tokens") is None


def test_running_totals_are_not_added_up(telemetry, provider, client):
    provider.will(sse(*(chunk("a", usage=usage(7, n)) for n in (1, 2, 3)), chunk(finish="stop")))
    list(ask(client, stream=True))
    assert tokens(telemetry.call()) == (7, 3)


def test_a_stream_without_usage_is_estimated_and_the_request_is_left_alone(
    telemetry, provider, client
):
    def strict(received):
        known = received.body.keys() == {"model", "messages", "stream"}
        return chat_stream("word" * 50, with_usage=False) if known else error(400)

    provider.respond = strict
    list(ask(client, "text" * 100, stream=True))
    span = telemetry.call()
    assert tokens(span) == (None, None)
    assert 100 <= ours(span, "usage.estimated_input_tokens") <= 110
    assert ours(span, "usage.estimated_output_tokens") == 50
    assert (ours(span, "cost.source"), ours(span, "truncated_flags")) == ("estimated", ())
    assert ours(telemetry.run(), "run.estimated_calls") == 1


def test_zeros_from_a_server_that_does_not_count_are_not_a_free_call(telemetry, provider, client):
    provider.will(chat(usage=usage(0, 0, total_tokens=0)))
    ask(client)
    assert tokens(telemetry.call()) == (None, None)
    assert ours(telemetry.call(), "cost.source") == "estimated"


def test_one_response_id_for_three_calls(telemetry, provider, client):
    provider.will(*[chat(id="same")] * 3)
    for text in "abc":
        ask(client, text)
    assert [tokens(span) for span in telemetry.calls()] == [(10, 5)] * 3


@pytest.mark.parametrize(
    "written, details",
    [(5, {"reasoning_tokens": 20}), (25, {"reasoning_tokens": 20}), (5, None)],
)
def test_reasoning_is_part_of_the_output_once(telemetry, provider, client, written, details):
    provider.will(
        chat(usage=usage(10, written, total_tokens=35, completion_tokens_details=details))
    )
    ask(client)
    assert tokens(telemetry.call()) == (10, 25)
    assert telemetry.call().attributes["gen_ai.usage.reasoning.output_tokens"] == 20


@pytest.mark.parametrize("more", [{}, {"prompt_tokens_details": {"cached_tokens": 80}}])
def test_deepseek_cache_hits(telemetry, provider, client, more):
    provider.will(chat(usage=usage(100, prompt_cache_hit_tokens=80, **more)))
    ask(client)
    assert tokens(telemetry.call()) == (100, 5)
    assert telemetry.call().attributes["gen_ai.usage.cache_read.input_tokens"] == 80


@pytest.mark.parametrize("billed, flags", [(2050, ("input_suspected",)), (8000, ())])
def test_a_prompt_cut_in_silence(telemetry, provider, client, billed, flags):
    provider.will(chat(usage=usage(billed)))
    ask(client, "The river ran past the old mill at dawn. " * 1000)
    assert ours(telemetry.call(), "truncated_flags") == flags

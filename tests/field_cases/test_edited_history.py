"""A call's figures and hash follow the request as it was sent, whatever came before it."""

import pytest

import otel_agent
from tests.field_cases.helpers import mock
from tests.support.agents import ask, user
from tests.support.provider import chat, tool_call
from tests.support.telemetry import ours

FIGURES = ["input_hash", "context.history_tokens", "context.tool_result_tokens"]


def old_results(history):
    return [message for message in history if message["role"] == "tool"][:-3]


def blank_in_place(history):
    for message in old_results(history):
        message["content"] = "[removed]"
    return history


def blank_in_copies(history):
    old = old_results(history)
    return [{**each, "content": "[removed]"} if each in old else dict(each) for each in history]


def blank_a_nested_part_in_place(history):
    for message in old_results(history):
        message["content"][0]["text"] = "[removed]"
    return history


def rewrite_at_the_same_length(history):
    for message in old_results(history):
        message["content"][0]["text"] = message["content"][0]["text"].upper()
    return history


def blank_old_arguments_in_place(history):
    for message in [message for message in history if "tool_calls" in message][:-3]:
        message["tool_calls"][0]["function"]["arguments"] = "{}"
    return history


@pytest.mark.parametrize(
    "edit",
    [
        blank_in_place,
        blank_in_copies,
        blank_a_nested_part_in_place,
        rewrite_at_the_same_length,
        blank_old_arguments_in_place,
    ],
)
def test_an_edited_history_is_measured_like_the_same_request_sent_fresh(telemetry, edit):
    sent = []

    def respond(body):
        sent.append(body["messages"])
        return chat(calls=[tool_call("read", {"path": f"chapters/{len(sent)}/draft.txt"})])

    client, history = mock(respond), user()
    for number in range(30):
        (call,) = ask(client, edit(history)).choices[0].message.tool_calls
        result = [{"type": "text", "text": f"line of chapter {number} " * 100}]
        history.append({"role": "assistant", "tool_calls": [call.model_dump()]})
        history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert ours(telemetry.run(), "run.rounds") == 30

    # The longest goes first, so that none of these continues another.
    client = mock()
    for messages in reversed(sent):
        with otel_agent.run():
            ask(client, messages)

    figures = [[ours(call, name) for name in FIGURES] for call in telemetry.calls()]
    in_the_loop, fresh = figures[:30], figures[:29:-1]
    assert all(fresh[-1])
    assert in_the_loop == fresh

import base64
import json
import random

import openai
import pytest

import otel_agent
from otel_agent.capture import lifecycle, state
from otel_agent.store import content_keeping
from tests.support.agents import ask, tool_loop, user
from tests.support.provider import chat, chat_stream, error, tool_call

KEY = "sk-proj-" + "a1B2" * 10


def noise(seed, size=3_000):
    return " ".join(f"{n:x}" for n in random.Random(seed).randbytes(size // 3))


@pytest.mark.parametrize(
    ("content", "wanted"), [("none", [0, 0]), ("errors", [0, 1]), ("all", [1, 1])]
)
def test_the_setting_chooses_the_runs(kept, provider, client, content, wanted):
    kept.start(content)
    provider.will(chat(), error(400, "too odd"))
    ask(client, "sound")
    with pytest.raises(openai.BadRequestError):
        ask(client, "faulty")

    stored = kept.all()
    assert [evidence is not None for evidence in stored] == wanted
    if stored[1]:
        call = stored[1].calls[1]
        assert call.added[0].text == "faulty" and "too odd" in call.errors[0]
        assert json.loads(call.raw_reply)["error"]["message"] == "too odd"


def test_a_finding_alone_keeps_the_content(kept, provider, client):
    kept.start("errors")
    provider.will(chat(calls=[tool_call("dump")]), chat())
    tool_loop(client, {"dump": lambda: "word " * 20_000})
    assert kept.one().tools[2].result == "word " * 20_000
    assert kept.query("SELECT outcome FROM runs") == [("ok",)]


def test_each_text_is_stored_once(kept, provider, client):
    kept.start()
    for _ in range(2):
        provider.will(*(chat(calls=[tool_call("page", {"n": n})]) for n in range(20)), chat())
        tool_loop(client, {"page": lambda n: noise(n)})

    evidence, _ = kept.all()
    assert [len(call.added) for call in evidence.calls.values()] == [1] + [2] * 20
    last = evidence.messages(max(evidence.calls))
    assert [each.tool_results[0].text for each in last[2::2]] == [noise(n) for n in range(20)]
    assert kept.query("SELECT count(*) FROM texts WHERE length(zlib) > 1000") == [(20,)]


def test_an_edit_in_place_deep_in_the_history_is_kept_as_sent(kept, provider, client):
    kept.start()
    provider.respond = lambda received: chat()
    messages = [{"role": "user", "content": [{"type": "text", "text": str(n)}]} for n in range(20)]
    with otel_agent.run("editor"):
        for edited in (None, 7, None, 13):
            if edited:
                messages[edited]["content"][0]["text"] = "cleared"
            ask(client, messages)
            messages += [{"role": "assistant", "content": [{"type": "text", "text": "Done."}]}]
        ask(client, messages[:5])

    evidence = kept.one()
    for seq, request in zip(evidence.calls, provider.requests, strict=True):
        sent = [message["content"][0]["text"] for message in request.body["messages"]]
        assert [message.text for message in evidence.messages(seq)] == sent


def test_keys_and_media_reach_no_table(kept, provider, client, monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", "f00dcafe12345678")
    kept.start()
    image = base64.b64encode(random.Random(0).randbytes(30_000)).decode()
    parts = [
        {"type": "text", "text": f"{KEY} f00dcafe12345678"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}},
    ]
    provider.will(chat_stream(KEY[:20], KEY[20:]), chat(calls=[tool_call("shot", {"key": KEY})]))
    provider.will(error(401, f"bad key {KEY}"))
    with pytest.raises(openai.AuthenticationError), otel_agent.run("leaky"):
        list(ask(client, [{"role": "user", "content": parts}], stream=True))
        tool_loop(client, {"shot": lambda key: {"png": image}})

    evidence = kept.one()
    for piece in ("a1B2", "f00dcafe", image[:30], image[-30:]):
        assert piece not in repr(evidence)
    assert evidence.calls[1].reply_text == "[scrubbed]" and evidence.run.scrubbed


def test_scrubbing_can_be_turned_off(kept, provider, client):
    kept.start(store_scrub="false")
    provider.will(chat(KEY))
    ask(client)
    assert kept.one().calls[1].reply_text == KEY


def test_huge_and_broken_text_is_cut_by_bytes(kept, provider, client):
    kept.start(store_text_bytes=1_000)
    provider.will(chat("\ud800", calls=[tool_call("dump", '"\ud800"')]))
    with otel_agent.run("odd"):
        ask(client)
        otel_agent.tool("dump")(lambda: "\ud800" + "汉" * 5_000_000)()
    tool = kept.one().tools[2]
    assert tool.cut and tool.result.startswith("?" + "汉" * 333 + "\n[cut: 5,000,001 characters")


def test_a_rejected_reply_keeps_the_validators_words(kept, provider, client):
    kept.start("errors")
    provider.will(chat("twelve"))
    with pytest.raises(ValueError):
        otel_agent.check(int)(ask(client).choices[0].message.content)
    assert "invalid literal" in kept.one().calls[1].rejection


def test_an_open_run_is_readable_and_then_completed(kept, provider, client):
    kept.start()
    provider.respond = lambda received: chat()
    with otel_agent.run("slow"):
        for number in (1, 2):
            ask(client, user("a") * number)
            lifecycle.tick(state.session, 0, checkpoint=True)
            assert state.session.store.flush(30)
            assert len(kept.all(close=False)[0].messages(number)) == number
    assert list(kept.one().calls) == [1, 2]


def test_memory_is_bounded_for_a_run_and_for_the_process(
    kept, telemetry, provider, client, monkeypatch
):
    monkeypatch.setattr(content_keeping, "MIN_TEXT_BYTES", 1)
    kept.start(store_text_bytes=3_000)
    provider.respond = lambda received: chat(noise(len(provider.requests), 30_000))
    with otel_agent.run("long"):
        for n in range(12):
            ask(client, f"question {n}")
    for n in range(30):
        ask(client, f"task {n}")
        assert sum(run.evidence.size for run in state.session.assembler.runs.all) <= 128 * 3_000

    long, oldest, *_, latest = kept.all()
    assert long.run.dropped and 12 in long.calls and 1 not in long.calls
    assert oldest.run.dropped and not oldest.calls
    assert not latest.run.dropped and latest.calls
    assert telemetry.total("dropped") > 1
    assert state.session.content._keeper._size == 0

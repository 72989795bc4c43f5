import pickle
from contextlib import suppress
from itertools import count

import pytest

import otel_agent
from otel_agent import BudgetExceeded, CircuitOpen
from otel_agent.assembly import linking
from tests.support.agents import ask, tool_loop, user
from tests.support.programs import finished
from tests.support.provider import chat, tool_call, usage
from tests.support.telemetry import ours

PRICE = '[models."gpt-4o-mini"]\ninput = 10000\noutput = 0'  # 0.1 a call
WORKS = {"look": lambda n: f"page {n}"}
FAILS = {"look": lambda n: 1 / 0}


@pytest.fixture(autouse=True)
def never_done(provider):
    pages = count()
    provider.respond = lambda _: chat(calls=[tool_call("look", {"n": next(pages)})])


@pytest.mark.parametrize(
    ("setting", "limit", "tools", "raised", "calls"),
    [
        ("max_rounds", 4, WORKS, BudgetExceeded, 4),
        ("max_run_tokens", 40, WORKS, BudgetExceeded, 3),
        ("max_run_cost", 1.0, WORKS, BudgetExceeded, 10),
        ("max_daily_cost", 0.25, WORKS, BudgetExceeded, 3),
        ("max_tool_failures", 3, FAILS, CircuitOpen, 3),
    ],
)
def test_each_limit_stops_an_inferred_run(
    telemetry, provider, client, setting, limit, tools, raised, calls
):
    telemetry.start(PRICE, **{setting: limit})
    with pytest.raises(raised, match=f"OTEL_AGENT_{setting.upper()} is {limit:g}") as caught:
        tool_loop(client, tools)

    assert len(provider.requests) == len(telemetry.calls()) == len(telemetry.tools()) == calls
    assert ours(telemetry.run(), "run.outcome") == "stopped"
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.setting, copy.limit) == (f"OTEL_AGENT_{setting.upper()}", limit)
    assert copy.value >= limit * 0.999


def test_rounds_that_change_nothing_open_the_breaker(telemetry, provider, client):
    telemetry.start(max_stalled_rounds=2)
    provider.respond = lambda _: chat(calls=[tool_call("poll")])
    answers = iter(["10%", "50%", "50%", "90%", *["stuck"] * 9])
    with pytest.raises(CircuitOpen, match="2 rounds in a row"):
        tool_loop(client, {"poll": lambda: next(answers)})
    assert len(provider.requests) == 7


def test_fifty_healthy_rounds_with_scattered_failures_are_left_alone(telemetry, provider, client):
    telemetry.start(max_tool_failures=3, max_stalled_rounds=3, max_rounds=60, max_run_cost=1)
    provider.will(*(chat(calls=[tool_call("look", {"n": n})]) for n in range(49)), chat())
    assert tool_loop(client, {"look": lambda n: 1 / 0 if n % 5 < 2 else f"page {n}"}) == "Done."
    assert ours(telemetry.run(), "run.outcome") == "degraded"


@pytest.mark.parametrize("retry", [[], user("An error occurred. Go on.")])
def test_a_tripped_guard_stays_tripped(telemetry, provider, client, monkeypatch, retry):
    telemetry.start(max_tool_failures=1)
    monkeypatch.setattr(linking, "PROMPTLY_NS", 0)
    message = ask(client).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Error: down"}
    for extra in ([], retry, retry):
        with pytest.raises(CircuitOpen):
            ask(client, [*user(), message, result, *extra])

    assert len(provider.requests) == len(telemetry.tools()) == 1
    assert (ours(telemetry.run(), "run.outcome"), ours(telemetry.run(), "run.retry_count")) == (
        "stopped",
        0,
    )


def test_a_success_does_not_close_a_breaker_that_has_opened(telemetry, client):
    with otel_agent.run(max_tool_failures=2):
        with suppress(CircuitOpen):
            tool_loop(client, FAILS)
        otel_agent.tool(lambda: "fine")()
        with pytest.raises(CircuitOpen):
            ask(client, "something new")


def test_a_budget_covers_sub_agents(telemetry, provider, client):
    with otel_agent.run("parent", max_rounds=5):
        ask(client)
        for _ in range(2):
            with pytest.raises(BudgetExceeded), otel_agent.run("child"):
                tool_loop(client, WORKS)

    assert len(provider.requests) == 5
    assert [ours(run, "run.outcome") for run in telemetry.runs()] == ["stopped"] * 3


def test_a_childs_own_limit_leaves_its_parent_going(telemetry, provider, client):
    with otel_agent.run("parent", max_rounds=10):
        with pytest.raises(BudgetExceeded), otel_agent.run("child", max_rounds=2):
            tool_loop(client, WORKS)
        ask(client, "next")
    assert [ours(run, "run.outcome") for run in telemetry.runs()] == ["ok", "stopped"]


def test_warn_mode_only_records(telemetry, provider, client):
    telemetry.start(max_rounds=2, guard_mode="warn", last_round=True, fallback_model="cheap")
    provider.will(*(chat(calls=[tool_call("look", {"n": n})]) for n in range(4)), chat())
    assert tool_loop(client, WORKS) == "Done."

    run = telemetry.run()
    (event,) = [event for event in run.events if event.name == "otel_agent.guard"]
    assert (ours(event, "guard.setting"), ours(event, "guard.enforced")) == ("max_rounds", False)
    assert ours(run, "run.outcome") == "ok"
    assert not any(ours(call, "guard.actions") for call in telemetry.calls())


def test_estimates_count(telemetry, provider, client):
    telemetry.start(max_run_tokens=100)
    provider.respond = lambda _: chat(calls=[tool_call("look", {"n": 1})], usage=None)
    with pytest.raises(BudgetExceeded):
        tool_loop(client, WORKS)
    assert ours(telemetry.run(), "run.estimated_calls") == len(provider.requests)


def test_a_cost_budget_on_an_unpriced_model_says_that_it_cannot_hold(
    telemetry, provider, client, caplog
):
    telemetry.start(max_run_cost=1)
    provider.respond = lambda _: chat(model="house-model")
    ask(client, "a"), ask(client, "b")
    assert caplog.text.count("OTEL_AGENT_MAX_RUN_COST cannot hold: the model 'house-model'") == 1


def test_a_spend_table_that_cannot_be_used_turns_the_guard_off(telemetry, client, caplog, tmp_path):
    table = tmp_path / "state" / "otel-agent" / "spend.db"
    table.parent.mkdir(parents=True)
    table.write_text("not a database" * 20)
    telemetry.start(PRICE, max_daily_cost=0.01)
    ask(client, "a"), ask(client, "b")

    assert caplog.text.count("This guard is OFF") == 1
    assert table.read_text() == "not a database" * 20


def test_limits_given_in_code_are_checked_at_once(caplog):
    with pytest.raises(ValueError, match="max_run_cost = '5 dollars': write a number"):
        otel_agent.run(max_run_cost="5 dollars")
    with pytest.raises(TypeError, match="did you mean max_rounds"):
        otel_agent.run(max_round=5)
    with otel_agent.run(max_rounds=5):
        assert "are OFF, because the program is not instrumented" in caplog.text


def test_eight_processes_share_a_daily_budget(programs, provider, tmp_path):
    provider.respond = lambda _: chat(usage=usage(10, 0))
    (tmp_path / "prices.toml").write_text("max_daily_cost = 10\n" + PRICE)
    source = """
        import os, otel_agent
        otel_agent.instrument()
        for _ in range(3):
            os.fork()
        try:
            while True:
                ask()
        except otel_agent.BudgetExceeded:
            os.write(1, b"stopped ")
    """
    settings = {"OTEL_AGENT_CONFIG": str(tmp_path / "prices.toml")}
    done = finished(programs.start(source, settings, launcher=None))

    assert (done.out.split(), done.err) == (["stopped"] * 8, "")
    assert 100 <= len(provider.requests) <= 107

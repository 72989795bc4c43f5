"""Events in, steps and runs out."""

import pytest

from otel_agent.assembly import open_runs
from otel_agent.assembly.events import CheckMade, FinishedRun, RunFailed
from otel_agent.assembly.tracked import Scope
from otel_agent.records.steps import Failure, Verdict
from tests.assembly.feed import OUTAGE, Feed, answer, ns, said, someone, user

UNIQUE = "call_Zx81kQ7wPm"


def test_a_tool_loop_is_one_run_with_the_times_of_its_events():
    feed, ann = Feed(), someone()
    feed.call(0, ann, user(), asks="call_0")
    feed.call(60, ann, user() + answer("call_0"))

    (run,) = feed.runs()
    times = [(step.kind, step.start_ns, step.end_ns) for step in run.steps]
    assert times == [("model", ns(0), ns(1)), ("tool", ns(1), ns(60)), ("model", ns(60), ns(61))]
    assert (run.start_ns, run.end_ns, run.outcome) == (ns(0), ns(61), "ok")
    assert (run.steps[2].follows, run.totals.input_tokens) == (1, 20)
    assert run.totals.cost == pytest.approx(20 * 0.15e-6 + 10 * 0.6e-6)
    assert [type(each).__name__ for each in feed.finished] == [
        "FinishedStep",
        "InferredTool",
        "FinishedStep",
        "FinishedRun",
    ]


@pytest.mark.parametrize(
    ("how", "seconds", "outcome"),
    [({}, 30, "ok"), ({"failure": OUTAGE}, 90, "failed"), ({"asks": UNIQUE}, 600, "unfinished")],
)
def test_an_idle_run_closes_at_its_deadline(how, seconds, outcome):
    feed = Feed()
    feed.call(0, someone(), user(), **how)
    assert feed.closed_by(1 + seconds - 0.001) == []
    assert [run.outcome for run in feed.closed_by(1 + seconds)] == [outcome]


@pytest.mark.parametrize(("pause", "rounds"), [(2, [2]), (2.001, [1, 1])])
def test_a_text_loop_goes_on_sooner_than_a_person_could(pause, rounds):
    feed, ann = Feed(), someone()
    feed.call(0, ann, user())
    feed.call(1 + pause, ann, user() + said() + user("Observation: 1"))
    assert [run.totals.rounds for run in feed.runs()] == rounds


def test_a_run_that_was_left_waits_for_its_stream_and_its_child():
    feed, ann = Feed(), someone()
    outer = feed.open(0, ann)
    inner = feed.open(1, ann, outer)
    stream = feed.start(2, ann, user(), Scope(inner))
    feed.leave(3, inner)
    feed.leave(4, outer)
    assert feed.closed_by(5) == []

    feed.end(6, stream)
    parent, child = feed.closed_by(6)
    assert (parent.end_ns, parent.totals.child_rounds, child.totals.rounds) == (ns(6), 1, 1)
    assert [each.run for each in feed.finished if type(each) is FinishedRun] == [inner, outer]


def test_a_tool_that_a_hook_saw_is_not_inferred_as_well():
    feed, ann = Feed(), someone()
    call = feed.call(0, ann, user(), asks=UNIQUE)
    feed.tool(5, ann, Scope(latest_call=call))
    feed.call(9, ann, user() + answer(UNIQUE))

    ((tool,),) = [run.tool_steps for run in feed.runs()]
    assert (tool.inferred, tool.asked_by, tool.seconds) == (False, 1, 1)


def test_a_rejection_makes_the_same_request_a_reask():
    feed, ann = Feed(), someone()
    call = feed.call(0, ann, user())
    feed.assembler.check_made(CheckMade(ns(2), call, Verdict(False)))
    feed.call(80, ann, user())

    (run,) = feed.runs()
    assert (run.outcome, run.totals.retries, run.wasted) == ("degraded", {"reask": 1}, {1})


@pytest.mark.parametrize(
    ("limit", "pause", "runs"), [(1, 0, 2), (16, 0, 2), (50, 10, 2), (50, 0, 1), (None, 0, 1)]
)
def test_a_cut_reply_is_asked_again_only_at_once_and_with_room_to_answer(limit, pause, runs):
    feed, ann = Feed(), someone()
    for at in (0, 1 + pause):
        feed.call(at, ann, user("ping"), "po", max_tokens=limit, cut=True)
    assert len(feed.runs()) == runs


def test_a_call_that_is_dropped_leaves_no_run():
    feed = Feed()
    assert feed.assembler.dropped(feed.start(0, someone(), user()), ns(1))
    assert feed.runs() == [] and not feed.assembler.runs.all


@pytest.mark.parametrize("call_id", [UNIQUE, "call_0"])
def test_a_tool_answered_in_a_later_request_leaves_two_healthy_runs(call_id):
    feed = Feed()
    feed.call(0, someone(trace=1), user(), asks=call_id)
    feed.call(20, someone(trace=2), user() + answer(call_id))
    assert [shape[:2] for shape in feed.shapes()] == [("ok", 1), ("ok", 1)]


def test_a_tool_that_runs_in_the_later_request_is_one_step():
    feed, later = Feed(), someone(trace=2)
    feed.call(0, someone(trace=1), user(), asks=UNIQUE)
    feed.tool(20, later, Scope())
    feed.call(21, later, user() + answer(UNIQUE))
    assert feed.shapes() == [("ok", 1, 0), ("ok", 1, 1)]


def test_even_a_unique_id_does_not_join_two_users():
    feed = Feed()
    feed.call(0, someone(user="ann"), user(), asks=UNIQUE)
    feed.call(2, someone(user="bob"), user() + answer(UNIQUE))
    assert feed.shapes() == [("unfinished", 1, 0), ("ok", 1, 0)]


def test_an_unsampled_span_around_each_call_does_not_part_a_loop():
    feed, ann = Feed(), someone()._replace(sampled=False)
    feed.call(0, ann._replace(trace_id=1), user(), asks=UNIQUE)
    feed.call(2, ann._replace(trace_id=2), user() + answer(UNIQUE))
    assert feed.shapes() == [("ok", 2, 1)]


def test_a_greeting_that_others_have_had_identifies_nobody():
    """Ann's first run has closed, so Bob's is the only one that her history fits."""
    feed = Feed()
    feed.call(0, someone(), user("hi"), "Hello!")
    feed.closed_by(40)
    feed.call(40, someone(), user("hi"), "Hello!")
    feed.call(41.5, someone(), user("hi") + said("Hello!") + user("I am Ann."))
    assert [run.totals.rounds for run in feed.runs()] == [1, 1, 1]


def test_a_retry_in_a_new_task_does_not_take_over_an_equal_loop():
    feed = Feed()
    feed.call(0, someone(), user(), asks="call_0")
    feed.call(2, someone(), user() + answer("call_0"), failure=OUTAGE)
    other = feed.call(3, someone(), user(), asks="call_0")
    assert feed.call(5, someone(), user() + answer("call_0")).run is not other.run


def test_a_poller_that_was_stopped_by_timeouts_gets_through_again():
    feed, poller = Feed(max_rounds=2), someone()
    timeout, sent = Failure("timeout", "ReadTimeout", maybe_billed=True), []
    for at in range(0, 140, 20):
        feed.closed_by(at)
        sent.append(feed.call(at, poller, user(), failure=timeout) is not None)
    assert sent == [True, True, False, False, False, False, True]


def test_a_runaway_stays_stopped_for_as_long_as_it_tries():
    feed, runaway = Feed(max_rounds=1), someone()
    feed.call(0, runaway, user(), asks=UNIQUE)
    for at in range(10, 1_000, 80):
        feed.closed_by(at)
        assert feed.call(at, runaway, user() + answer(UNIQUE)) is None
    assert feed.shapes() == [("stopped", 1, 1)]


def test_bounds_close_the_answered_runs_first_and_the_stopped_ones_last(monkeypatch):
    monkeypatch.setattr(open_runs, "MAX_RESTING", 2)
    monkeypatch.setattr(open_runs, "MAX_AWAITING", 3)
    feed, runaway = Feed(max_rounds=1), someone()
    feed.call(0, runaway, user("stopped"), asks=UNIQUE)
    feed.call(1, runaway, user("stopped") + answer(UNIQUE))
    feed.call(2, someone(), user("failed"), failure=OUTAGE)
    crashed = feed.call(2, someone(), user("crashed")).run
    feed.assembler.run_failed(RunFailed(ns(3), crashed, Failure("app_error", "KeyError")))
    for n in range(5):
        feed.call(5 + 3 * n, someone(), user(f"answered {n}"))
    assert [run.outcome for run in feed.closed_by(20)] == ["ok"] * 3

    feed.call(20, someone(), user("one too many"), asks="call_0")
    assert [run.outcome for run in feed.closed_by(21)] == ["failed"] + ["ok"] * 3
    assert [each.evicted for each in feed.finished if type(each) is FinishedRun][-2:] == [0, 1]


def test_a_guarded_text_loop_keeps_its_budget_on_a_busy_server(monkeypatch):
    monkeypatch.setattr(open_runs, "MAX_RESTING", 2)
    feed, ann = Feed(max_rounds=1), someone()
    feed.call(0, ann, user())
    for n in range(5):
        feed.call(0.5, someone(), user(f"other {n}"))
    assert feed.call(2, ann, user() + said() + user("Observation: 1")) is None

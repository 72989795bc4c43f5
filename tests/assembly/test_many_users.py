"""However users interleave, and however alike their words, no run holds two of them."""

from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agent.assembly.tracked import Owner
from tests.assembly.feed import OUTAGE, Feed, answer, said, someone, user

# What tells a user apart. A "nobody" has a new task for each call, and no trace or name.
KINDS = ("task", "trace", "name", "trace on a shared thread", "name on a shared thread", "nobody")
MOVES = ("tool", "text", "outage")
USERS = st.lists(
    st.tuples(st.sampled_from(KINDS), st.lists(st.sampled_from(MOVES), max_size=4)),
    min_size=2,
    max_size=30,
)


def conversation(feed, clock, number, kind, moves, shared):
    """Yields wherever another user may cut in. Every user sends and gets the very same text."""
    own, messages = Owner(), user("hi")
    for move in [*moves, "text"]:
        caller = someone(
            trace=number if "trace" in kind else 0,
            user=f"user-{number}" if "name" in kind else None,
            owner=shared if "shared" in kind else own if kind == "task" else None,
        )
        # The output limit labels the step, and linking does not look at it.
        call = feed.start(next(clock), caller, list(messages), max_tokens=1_000 + number)
        yield
        if move == "outage":
            feed.end(next(clock), call, failure=OUTAGE)
        elif move == "tool":
            feed.end(next(clock), call, asks="call_0")
            messages += answer("call_0")
        else:
            feed.end(next(clock), call, "Hello!")
            messages += said("Hello!") + user("Go on.")
        yield


def interleave(users, random):
    feed, shared, clock = Feed(), Owner(), (n / 1_000 for n in count())
    going = [conversation(feed, clock, n, *each, shared) for n, each in enumerate(users, 1)]
    while going:
        if next(chosen := random.choice(going), "over") == "over":
            going.remove(chosen)
    return feed.runs()


def users_in(run):
    return {step.max_tokens - 1_000 for step in run.model_steps}


@settings(max_examples=300)
@given(USERS, st.randoms(use_true_random=False))
def test_no_run_is_mixed_and_every_call_is_counted_once(users, random):
    runs = interleave(users, random)

    assert [len(users_in(run)) for run in runs] == [1] * len(runs)
    assert sum(run.totals.rounds for run in runs) == sum(len(moves) + 1 for _, moves in users)
    # Keeping everybody apart would pass the above, so those that can be told apart must be whole.
    for number, (kind, moves) in enumerate(users, 1):
        if kind == "task" or (kind != "nobody" and "outage" not in moves):
            (run,) = [run for run in runs if users_in(run) == {number}]
            assert run.totals.tool_calls == moves.count("tool")

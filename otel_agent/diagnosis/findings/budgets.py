"""A run that reached a limit which the user set."""

from collections.abc import Iterator

from otel_agent.diagnosis.findings.view import Found, View
from otel_agent.diagnosis.wording import limit_reached
from otel_agent.records.steps import LimitReached
from otel_agent.settings.limits import BUDGETS


def over_budget(run: View) -> Iterator[Found]:
    record, totals = run.record, run.record.totals
    if not (record.limits or record.trips):
        return
    trips = {trip.setting: trip for trip in record.trips if trip.setting in BUDGETS}
    # A guard looks before each call, so the last call can pass a limit unseen.
    tokens = (totals.input_tokens or 0) + (totals.output_tokens or 0) + totals.child_tokens
    used = {
        "max_run_tokens": tokens,
        "max_run_cost": totals.total_cost or 0.0,
        "max_rounds": totals.rounds + totals.child_rounds,
    }
    for setting, value in used.items():
        limit, trip = record.limits.get(setting), trips.get(setting)
        if limit is not None and value > limit * (1 + 1e-9) and not (trip and trip.enforced):
            trips[setting] = LimitReached(
                setting, limit, value, False, trip.after_seq if trip else None
            )
    if not trips:
        return
    trip = max(trips.values(), key=lambda trip: trip.enforced)
    later = [step for step in record.steps if trip.after_seq and step.seq > trip.after_seq]
    if trip.setting == "max_daily_cost":
        advice = "Run `otel-agent report` to see which agent and task spent today's budget."
    else:
        advice = "Raise the limit if the task needs this much; if not, split the task."
    evidence = limit_reached(trip, record.currency)
    if later and not trip.enforced:
        evidence += " The guard only warned, so the run went on."
    yield Found(
        "over_budget",
        "program",
        later or record.steps[-1:],
        evidence,
        advice,
        run.whole(later) if later and not trip.enforced else None,
    )

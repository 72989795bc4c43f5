"""What `otel-agent replay` says before and after the program."""

from typing import Any

import click

from otel_agent.cli.reading import store_words
from otel_agent.cli.views.escaping import one_line, printable
from otel_agent.diagnosis.wording import count
from otel_agent.records.spend import by_currency
from otel_agent.records.steps import RunRecord
from otel_agent.reports.figures import in_words
from otel_agent.store.recording import Plan, Recording
from otel_agent.store.rollups import spend_of
from otel_agent.store.search import spend_from

Note = dict[str, Any]
_COLOURS = {"-": "red", "+": "green"}
_LABELS_SHOWN = 3


def _say(text: str) -> None:
    click.echo(f"otel-agent: {one_line(text)}", err=True)


def _listed(labels: list[str]) -> str:
    more = len(labels) - _LABELS_SHOWN
    return ", ".join(labels[:_LABELS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def announce(plan: Plan, recording: Recording) -> None:
    run, calls = recording.run, [each for each in recording.calls if each.inside]
    cost = "No provider is called."
    if plan.live_from is not None:
        cost = f"From round {plan.live_from}, calls go to the provider and cost money."
    size = count(len(calls), "model call")
    _say(f"replaying run {plan.run_id[:8]} ({run.outcome}, {size}). {cost}")
    _say("the program's tools DO run, and whatever they write or send is real.")
    if recording.missing or recording.dropped:
        _say(
            "some of this run's calls have no stored content, and the replay will stop there. "
            "See OTEL_AGENT_STORE_CONTENT and OTEL_AGENT_STORE_TEXT_BYTES."
        )
    kept = [each for each in calls if str(each.round) not in plan.replies]
    if blocked := next((each for each in kept if each.obstacle), None):
        _say(f"{blocked.label} {blocked.obstacle}.")
    if labels := [each.label for each in calls if each.call.cut and not each.call.reply_cut]:
        _say(
            f"text in {_listed(labels)} was cut (OTEL_AGENT_STORE_TEXT_BYTES), so a difference "
            "past the cut is noticed but not shown."
        )
    replies = [each.label for each in kept if each.call.reply_scrubbed]
    if labels := replies or [each.label for each in calls if each.call.scrubbed]:
        effect = "the reply is not as it was" if replies else "the request is compared without it"
        _say(
            f"a key or media was scrubbed from {_listed(labels)}, so {effect}. "
            "OTEL_AGENT_STORE_SCRUB=false keeps them."
        )


def _print_difference(note: Note) -> None:
    _say(f"{note['reason']} (- recorded, + now)")
    for line in note["diff"]:
        click.secho(f"  {printable(line)}", fg=_COLOURS.get(line[:1]), err=True)


def _live_cost(notes: list[Note], runs: list[RunRecord]) -> str:
    live = {(note["run"], note["seq"]) for note in notes if note["event"] == "live"}
    if not live:
        return "no provider call"
    spends = [
        spend_from(run.currency, spend_of(steps))
        for run in runs
        if (steps := [step for step in run.model_steps if (run.identity.id, step.seq) in live])
    ]
    cost = " and ".join(map(in_words, by_currency(spends))) if spends else "cost unknown"
    return f"{count(len(live), 'live call')}: {cost}"


def conclude(
    plan: Plan,
    recording: Recording,
    notes: list[Note],
    runs: list[RunRecord],
    status: int,
    store: str | None,
) -> None:
    if not notes:
        _say("the command started no Python in which otel-agent loads, so nothing was replayed.")
        return
    differences = [note for note in notes if "diff" in note]
    if differences:
        _print_difference(differences[0])
    if len(differences) > 1:
        _say(f"{count(len(differences) - 1, 'later request')} differed too.")
    served = [note for note in notes if note["event"] == "served" and note["inside"]]
    recorded = sum(each.inside for each in recording.calls)
    done = f"used {len(served):,} of {count(recorded, 'recorded call')}, {_live_cost(notes, runs)}"
    if stopped := next((note for note in notes if note["event"] == "stopped"), None):
        _say(f"replay stopped: {stopped['reason']}; {done}.")
        _advise(stopped.get("kind"), plan, recording)
        return
    ids = [note["run"] for note in served or notes if "run" in note]
    by_id = {run.identity.id: run for run in runs}
    shown = by_id.get(ids[0]) if ids else None
    while shown and recording.run.identity.parent_id is None and shown.identity.parent_id in by_id:
        shown = by_id[shown.identity.parent_id or ""]
    ended = f"; the program exited with status {status}" if status else ""
    _say(f"replay {done}{ended}.")
    if shown is not None:
        _say(
            f"the run is now {shown.outcome} (recorded: {recording.run.outcome}). "
            f"See: otel-agent explain {shown.identity.id[:8]}{store_words(store)}"
        )


def _advise(kind: str | None, plan: Plan, recording: Recording) -> None:
    if kind == "differs":
        _say("--keep-going gives the recorded replies anyway; --live-from N asks the provider.")
    elif kind == "end" and plan.live_from is None:
        _say("--live-from N sends round N and those after it to the provider, at a cost.")
    elif kind == "other":
        _say("it answers only the model calls that otel-agent traces; see --live-from.")
    elif kind == "format":
        _say("a reply from one API cannot answer a request to another; see --live-from.")
    if kind in ("differs", "end") and recording.runs_without_content:
        _say(
            f"the program also made {count(recording.runs_without_content, 'run')} with no stored "
            "content, and this call may belong there. OTEL_AGENT_STORE_CONTENT=all keeps every "
            "run's."
        )

"""The facts about a run that the terminal and the page put in the same words."""

from otel_agent.diagnosis.wording import count
from otel_agent.reports import figures
from otel_agent.reports.run_tree import Line, RunView


def duration(line: Line) -> str:
    if line.inferred:
        return f"<{figures.duration(line.seconds + 0.0005)}"  # rounded up, being a bound
    return figures.duration(line.seconds)


def remarks(line: Line) -> list[str]:
    return [*[f"retry {line.retry_count}"] * bool(line.retry_count), *line.notes, *line.flags]


def totals(view: RunView) -> str:
    sent, made = (figures.tokens(n, estimated=bool(view.spend.estimated)) for n in view.tokens())
    parts = [figures.duration(view.record.seconds)]
    if view.tokens() != (None, None):
        parts.append(f"{sent} tokens in, {made} out")
    if retries := sum(run.totals.retry_count for run in view.family):
        parts.append(count(retries, "retry", "retries"))
    parts.append("a replay, so not in any spend" if view.replay else figures.in_words(view.spend))
    within = f", with {count(len(view.family) - 1, 'sub-agent run')}" * bool(view.children)
    return ", ".join(parts) + within


def footnotes(view: RunView) -> list[str]:
    notes = []
    if any(line.inferred for line in view.lines):
        notes.append("< at most: timed from the calls around it")
    if dropped := view.record.totals.dropped_steps:
        notes.append(f"{count(dropped, 'step')} in the middle were not kept; totals have them")
    return notes


def environment(view: RunView) -> dict[str, str]:
    record, who = view.record, view.record.identity
    calls = record.model_steps
    facts = {
        "run": who.id,
        "began": figures.local_time(record.start_ns, "%Y-%m-%d %H:%M:%S"),
        "inside run": who.parent_id,
        "task": who.task_id,
        "session": who.session,
        "agent version": who.agent_version,
        "config version": who.config_version,
        "model": _distinct([c.model and f"{c.model} at {c.host or c.provider}" for c in calls]),
        "system prompt": _distinct([call.system_hash for call in calls]),
        "tool schemas": _distinct([call.tools_hash for call in calls]),
        "limits": ", ".join(f"{name} = {at:.10g}" for name, at in record.limits.items()),
        "trace": who.trace_id,
    }
    return {name: value for name, value in facts.items() if value}


def _distinct(values: list[str | None], most: int = 3) -> str:
    found = list(dict.fromkeys(filter(None, values)))
    more = f" and {len(found) - most:,} more" * (len(found) > most)
    return ", ".join(found[:most]) + more

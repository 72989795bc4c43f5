"""The facts about a run that the terminal and the page put in the same words."""

from otel_agent.diagnosis.wording import count
from otel_agent.reports import figures
from otel_agent.reports.run_tree import RunTree, TreeLine


def duration(line: TreeLine) -> str:
    if line.inferred:
        return f"<{figures.duration(line.seconds + 0.0005)}"  # Round an upper bound up.
    return figures.duration(line.seconds)


def remarks(line: TreeLine) -> list[str]:
    return [*[f"retry {line.retry_count}"] * bool(line.retry_count), *line.notes, *line.flags]


def totals(tree: RunTree) -> str:
    tokens_in, tokens_out = (
        figures.tokens(n, estimated=bool(tree.spend.estimated)) for n in tree.tokens()
    )
    parts = [figures.duration(tree.record.seconds)]
    if tree.tokens() != (None, None):
        parts.append(f"{tokens_in} tokens in, {tokens_out} out")
    if retries := sum(run.totals.retry_count for run in tree.family):
        parts.append(count(retries, "retry", "retries"))
    parts.append("a replay, so not in any spend" if tree.replay else figures.in_words(tree.spend))
    within = f", with {count(len(tree.family) - 1, 'sub-agent run')}" * bool(tree.children)
    return ", ".join(parts) + within


def footnotes(tree: RunTree) -> list[str]:
    notes = []
    if any(line.inferred for line in tree.lines):
        notes.append("< at most: timed from the calls around it")
    if dropped := tree.record.totals.dropped_steps:
        notes.append(f"{count(dropped, 'step')} in the middle were not kept; totals have them")
    return notes


def environment(tree: RunTree) -> dict[str, str]:
    record, identity = tree.record, tree.record.identity
    calls = record.model_steps
    facts = {
        "run": identity.id,
        "began": figures.local_time(record.start_ns, "%Y-%m-%d %H:%M:%S"),
        "inside run": identity.parent_id,
        "task": identity.task_id,
        "session": identity.session,
        "agent version": identity.agent_version,
        "config version": identity.config_version,
        "model": _distinct([c.model and f"{c.model} at {c.host or c.provider}" for c in calls]),
        "system prompt": _distinct([call.system_hash for call in calls]),
        "tool schemas": _distinct([call.tools_hash for call in calls]),
        "limits": ", ".join(f"{name} = {at:.10g}" for name, at in record.limits.items()),
        "trace": identity.trace_id,
    }
    return {name: value for name, value in facts.items() if value}


def _distinct(values: list[str | None], max_rows: int = 3) -> str:
    found = list(dict.fromkeys(filter(None, values)))
    more = f" and {len(found) - max_rows:,} more" * (len(found) > max_rows)
    return ", ".join(found[:max_rows]) + more

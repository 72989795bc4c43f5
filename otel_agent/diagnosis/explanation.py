"""A run's verdict in a few plain lines."""

from dataclasses import dataclass

from otel_agent.diagnosis.chain import ChainLink, failure_chain
from otel_agent.diagnosis.wording import count, money
from otel_agent.records.steps import RunRecord

__all__ = ["ChainLink", "Explanation", "explain"]


@dataclass(frozen=True, slots=True)
class Explanation:
    headline: str
    cause: str | None
    advice: str | None
    chain: tuple[ChainLink, ...]  # from what the program raised down to the root cause

    @property
    def lines(self) -> tuple[str, ...]:
        return tuple(line for line in (self.headline, self.cause, self.advice) if line)


def explain(record: RunRecord) -> Explanation:
    """`record` must have been through `diagnose`."""
    chain = failure_chain(record)
    headline = f"{_ending(record)}.{_waste(record)}"
    if not chain:
        return Explanation(headline, None, None, chain)
    root = chain[-1]
    layer = (root.layer or "program").replace("_", " ")
    cause = f"Root cause: {root.name} ({layer}). {root.text}"
    return Explanation(headline, cause, root.advice and f"Next: {root.advice}", chain)


def _ending(record: RunRecord) -> str:
    totals, failure = record.totals, record.failure
    work = count(totals.rounds, "model call")
    if totals.tool_calls:
        work += f" and {count(totals.tool_calls, 'tool call')}"
    if totals.child_rounds:
        below = f"{count(totals.child_rounds, 'model call')} in sub-agents"
        work = f"{work}, plus {below}" if record.steps else below
    if record.outcome == "stopped":
        return f"Stopped by a guard after {work}"
    if record.outcome == "failed" and failure is not None:
        return f"Failed with {failure.type if record.escaped else failure.code} after {work}"
    if record.outcome == "unfinished":
        return f"{'Cancelled' if failure else 'Not finished'} after {work}"
    if record.findings:
        return f"Finished after {work}, with {count(len(record.findings), 'finding')}"
    if totals.failed_tools:
        return f"Finished after {work}, though {count(totals.failed_tools, 'tool call')} failed"
    return f"Finished after {work}, with no finding"


def _waste(record: RunRecord) -> str:
    totals = record.totals
    if not totals.cost or not totals.wasted_cost:
        return ""
    about = "About " if totals.estimated_calls else ""
    wasted, cost = money(totals.wasted_cost, record.currency), money(totals.cost, record.currency)
    whole = f"the {cost} that has a price" if totals.unpriced_calls else cost
    return f" {about}{wasted} of {whole} was wasted."

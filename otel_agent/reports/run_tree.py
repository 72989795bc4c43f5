"""One run, arranged for reading. The terminal, the page and the exports all start from this."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from otel_agent.diagnosis.diagnose import diagnose
from otel_agent.diagnosis.explanation import Explanation, explain
from otel_agent.records.spend import Spend, own_spend
from otel_agent.records.steps import Finding, ModelStep, RunRecord, ToolStep
from otel_agent.settings.definitions import Settings
from otel_agent.store.rollups import spend_of
from otel_agent.store.runs import read_family, read_state

AnyStep = ModelStep | ToolStep


@dataclass(frozen=True, slots=True)
class Line:
    """A step, or a child run, at its place in the tree."""

    depth: int
    seq: int | None  # None for a child run
    kind: str  # model, tool or run
    name: str
    start_ns: int
    end_ns: int
    spend: Spend
    round: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    tokens_estimated: bool = False
    inferred: bool = False
    retry_count: int = 0
    error: str | None = None
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    wasted: bool = False

    @property
    def failed(self) -> bool:
        return self.error not in (None, "cancelled")

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9


@dataclass(frozen=True)
class RunView:
    record: RunRecord
    children: list["RunView"]
    still_open: bool
    replay: bool

    @cached_property
    def explanation(self) -> Explanation:
        return explain(self.record)

    @cached_property
    def family(self) -> list[RunRecord]:
        return [self.record, *(each for child in self.children for each in child.family)]

    @cached_property
    def spend(self) -> Spend:
        """With child runs."""
        return sum(map(own_spend, self.family[1:]), own_spend(self.record))

    @property
    def outcome(self) -> str:
        return "open" if self.still_open else self.record.outcome

    def tokens(self) -> tuple[int | None, int | None]:
        """In and out, with child runs."""
        sent = [n for run in self.family if (n := run.totals.input_tokens) is not None]
        made = [n for run in self.family if (n := run.totals.output_tokens) is not None]
        return sum(sent) if sent else None, sum(made) if made else None

    def other_findings(self) -> list[Finding]:
        """Those that the chain has not told already."""
        told = {(link.name, link.text) for link in self.explanation.chain}
        return [each for each in self.record.findings if (each.kind, each.evidence) not in told]

    def troubled_children(self) -> list[tuple[RunRecord, str]]:
        """Runs inside this one, at any depth, that have a root cause; and what that is."""
        causes = ((run, explain(run).cause) for run in self.family[1:] if run.root_cause)
        return [(run, cause) for run, cause in causes if cause]

    @cached_property
    def lines(self) -> list[Line]:
        record = self.record
        kept = {step.seq for step in record.steps}
        below: defaultdict[int | None, list[AnyStep | RunView]] = defaultdict(list)
        for step in record.steps:
            above = step.parent_seq
            if isinstance(step, ToolStep) and above is None and step.asked_by in kept:
                above = step.asked_by
            below[above if above in kept and above != step.seq else None].append(step)
        tools = record.tool_steps
        for child in self.children:
            # Tools that run side by side leave it open which of them started this child.
            around = [
                tool.seq
                for tool in tools
                if tool.start_ns <= child.record.start_ns and child.record.end_ns <= tool.end_ns
            ]
            below[around[0] if len(around) == 1 else None].append(child)
        if self.children:
            for items in below.values():
                items.sort(key=lambda i: (i.record if isinstance(i, RunView) else i).start_ns)
        return list(self._walk(below, None, 0))

    @cached_property
    def _rounds(self) -> dict[int, int]:
        """Unknown for a run so long that its middle was let go."""
        calls = [] if self.record.totals.dropped_steps else self.record.model_steps
        return {call.seq: number for number, call in enumerate(calls, 1)}

    def _walk(
        self, below: dict[int | None, list["AnyStep | RunView"]], seq: int | None, depth: int
    ) -> Iterator[Line]:
        for item in below.get(seq, ()):
            if isinstance(item, RunView):
                yield item._as_child(depth)
            else:
                yield self._line(item, depth)
                yield from self._walk(below, item.seq, depth + 1)

    def _as_child(self, depth: int) -> Line:
        record = self.record
        bad = record.outcome in ("failed", "stopped")
        cause = (record.root_cause.name,) if record.root_cause else ()
        sent, made = self.tokens()
        return Line(
            *(depth, None, "run", record.identity.agent, record.start_ns, record.end_ns),
            self.spend,
            input_tokens=sent,
            output_tokens=made,
            tokens_estimated=bool(self.spend.estimated),
            error=record.outcome if bad else None,
            notes=(f"run {record.identity.id[:8]}", *cause),
        )

    def _line(self, step: AnyStep, depth: int) -> Line:
        line = Line(
            *(depth, step.seq, step.kind, "", step.start_ns, step.end_ns),
            Spend(self.record.currency, step.cost.amount if step.cost else None),
            retry_count=step.retry_count,
            error=step.failure.code if step.failure else None,
            flags=step.flags,
            wasted=step.seq in self.record.wasted,
        )
        if isinstance(step, ToolStep):
            return replace(
                line,
                name=step.name,
                output_tokens=step.result_tokens,
                tokens_estimated=True,
                inferred=step.inferred,
                notes=("paused",) * step.paused + ("empty",) * step.result_empty,
            )
        return replace(
            line,
            name=step.model or step.operation,
            spend=Spend(self.record.currency, *spend_of([step])),
            round=self._rounds.get(step.seq),
            input_tokens=step.input_tokens,
            output_tokens=step.output_tokens,
            tokens_estimated=(step.estimated_input_tokens, step.estimated_output_tokens)
            != (None, None),
            notes=tuple(_call_notes(step)),
        )


def _call_notes(call: ModelStep) -> Iterator[str]:
    if call.resends:
        reasons = dict.fromkeys(resend.failure.code for resend in call.resends)
        yield f"after {', '.join(reasons)}"
    if call.verdict is not None:
        if not call.verdict.passed:
            yield "rejected"
        elif call.verdict.repairs:
            yield "repaired"
    elif call.defect is not None:
        yield call.defect.kind
    yield from call.guard_actions


def load_view(db: sqlite3.Connection, run_id: str, settings: Settings) -> RunView:
    views: dict[str, RunView] = {}
    for record in read_family(db, run_id):
        who = record.identity
        still_open, replay = read_state(db, who.id)
        judged = diagnose(record, settings) if still_open else record
        views[who.id] = RunView(judged, [], still_open, replay)
        if who.parent_id in views:
            views[who.parent_id].children.append(views[who.id])
    return views[run_id]

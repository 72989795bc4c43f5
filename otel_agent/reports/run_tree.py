"""One run as a tree of steps and child runs, which every form of `explain` starts from."""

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
class TreeLine:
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
class RunTree:
    record: RunRecord
    children: list["RunTree"]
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
        """What the run cost, including its child runs."""
        return sum(map(own_spend, self.family[1:]), own_spend(self.record))

    @property
    def outcome(self) -> str:
        return "open" if self.still_open else self.record.outcome

    def tokens(self) -> tuple[int | None, int | None]:
        """The input and output tokens, including those of child runs."""
        tokens_in = [n for run in self.family if (n := run.totals.input_tokens) is not None]
        tokens_out = [n for run in self.family if (n := run.totals.output_tokens) is not None]
        return sum(tokens_in) if tokens_in else None, sum(tokens_out) if tokens_out else None

    def other_findings(self) -> list[Finding]:
        """The findings that are not already in the failure chain."""
        told = {(link.name, link.text) for link in self.explanation.chain}
        return [each for each in self.record.findings if (each.kind, each.evidence) not in told]

    def troubled_children(self) -> list[tuple[RunRecord, str]]:
        """Each run inside this one, at any depth, that has a root cause, with that cause."""
        causes = ((run, explain(run).cause) for run in self.family[1:] if run.root_cause)
        return [(run, cause) for run, cause in causes if cause]

    @cached_property
    def lines(self) -> list[TreeLine]:
        record = self.record
        kept = {step.seq for step in record.steps}
        children_of: defaultdict[int | None, list[AnyStep | RunTree]] = defaultdict(list)
        for step in record.steps:
            parent = step.parent_seq
            if isinstance(step, ToolStep) and parent is None and step.asked_by in kept:
                parent = step.asked_by
            children_of[parent if parent in kept and parent != step.seq else None].append(step)
        tools = record.tool_steps
        for child in self.children:
            # If several tools were running, we cannot tell which one started this child.
            around = [
                tool.seq
                for tool in tools
                if tool.start_ns <= child.record.start_ns and child.record.end_ns <= tool.end_ns
            ]
            children_of[around[0] if len(around) == 1 else None].append(child)
        if self.children:
            for items in children_of.values():
                items.sort(key=lambda i: (i.record if isinstance(i, RunTree) else i).start_ns)
        return list(self._walk(children_of, None, 0))

    @cached_property
    def _rounds(self) -> dict[int, int]:
        """The round of each model call. It is unknown if the run dropped some of its steps."""
        calls = [] if self.record.totals.dropped_steps else self.record.model_steps
        return {call.seq: number for number, call in enumerate(calls, 1)}

    def _walk(
        self, children_of: dict[int | None, list["AnyStep | RunTree"]], seq: int | None, depth: int
    ) -> Iterator[TreeLine]:
        for item in children_of.get(seq, ()):
            if isinstance(item, RunTree):
                yield item._as_child(depth)
            else:
                yield self._line(item, depth)
                yield from self._walk(children_of, item.seq, depth + 1)

    def _as_child(self, depth: int) -> TreeLine:
        record = self.record
        bad = record.outcome in ("failed", "stopped")
        cause = (record.root_cause.name,) if record.root_cause else ()
        tokens_in, tokens_out = self.tokens()
        return TreeLine(
            *(depth, None, "run", record.identity.agent, record.start_ns, record.end_ns),
            self.spend,
            input_tokens=tokens_in,
            output_tokens=tokens_out,
            tokens_estimated=bool(self.spend.estimated),
            error=record.outcome if bad else None,
            notes=(f"run {record.identity.id[:8]}", *cause),
        )

    def _line(self, step: AnyStep, depth: int) -> TreeLine:
        line = TreeLine(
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


def load_run_tree(db: sqlite3.Connection, run_id: str, settings: Settings) -> RunTree:
    views: dict[str, RunTree] = {}
    for record in read_family(db, run_id):
        identity = record.identity
        still_open, replay = read_state(db, identity.id)
        diagnosed = diagnose(record, settings) if still_open else record
        views[identity.id] = RunTree(diagnosed, [], still_open, replay)
        if identity.parent_id in views:
            views[identity.parent_id].children.append(views[identity.id])
    return views[run_id]

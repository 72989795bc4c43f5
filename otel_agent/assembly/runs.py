"""One open run: its span and ledger, from its start to its verdict."""

from collections import deque
from dataclasses import replace
from time import time_ns
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context

from otel_agent.assembly.ledger import Ledger
from otel_agent.diagnosis.arguments import bad_calls
from otel_agent.diagnosis.diagnose import diagnose
from otel_agent.diagnosis.errors import escaped_failure, is_clean_exit
from otel_agent.policies.guards import Guard
from otel_agent.records.names import RetryLevel, RunKind
from otel_agent.records.steps import Failure, Identity, ModelStep, RunRecord, ToolStep
from otel_agent.records.text import short_name
from otel_agent.safety.shield import shielded
from otel_agent.settings.definitions import Settings
from otel_agent.settings.limits import limits_of
from otel_agent.telemetry import spans

if TYPE_CHECKING:
    from otel_agent.assembly.tracked import Turn
    from otel_agent.capture.calls import ModelCall
    from otel_agent.capture.scope import Owner
    from otel_agent.capture.session import Session
    from otel_agent.capture.tools import ToolUse

MAX_TURNS = 1_024
CONTINUED_TURNS = 8  # kept, because a program can branch from an earlier point


class Run:
    """Used under the session's lock, except where a method takes it."""

    def __init__(
        self,
        session: "Session",
        kind: RunKind,
        *,
        name: str | None = None,
        parent: "Run | None" = None,
        context: Context | None = None,
        start_ns: int | None = None,
        task_id: str | None = None,
        session_id: str | None = None,
        config_version: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        if not session.used:
            session.first_use()
        self.session = session
        self.kind = kind
        self.parent = parent
        self.settings: Settings = settings or (parent or session).settings
        self.agent = agent = short_name(name or session.agent)
        start_ns = start_ns or time_ns()
        self.outer_span = trace.get_current_span(context)
        self.span: trace.Span = session.tracer.start_span(
            f"invoke_agent {agent}",
            context,
            attributes=spans.run_opening(agent),
            start_time=start_ns,
        )
        self.context = trace.set_span_in_context(self.span, context)
        ids = self.span.get_span_context()
        self.trace_id = ids.trace_id
        above = parent.ledger.identity if parent else None
        identity = Identity(
            f"{session.ids.generate_span_id():016x}",
            agent,
            kind,
            f"{ids.trace_id:032x}" if ids.is_valid else None,
            f"{ids.span_id:016x}" if ids.is_valid else None,
            above.id if above else None,
            task_id or (above.task_id if above else None),
            session_id or (above.session if above else None),
            config_version or (above.config_version if above else self.settings.config_version),
            session.agent_version,
        )
        self.ledger: Ledger = Ledger(identity, start_ns, self.settings.currency)
        self.in_flight: dict[ModelCall | ToolUse, None] = {}
        self.children = 0
        self.turns: dict[Turn, None] = {}
        self.last_turn: Turn | None = None
        self.owner: Owner | None = None
        self.opening: int | None = None  # digest of its first request
        limits = session.limits if self.settings is session.settings else limits_of(self.settings)
        guarded = limits or (parent is not None and parent.guard is not None)
        self.guard: Guard | None = Guard(self, limits) if guarded else None
        self.evidence: Any = None  # see content.py
        self.ending = False  # its block was left while a stream or task was still going
        self.closing = self.closed = self.failed = self.unsaved = False
        self._continued: deque[Turn] = deque()
        self._last_failure: Failure | None = None
        if parent is not None:
            parent.children += 1
            session.runs.wake(parent)
        session.runs.add(self)

    @property
    def stopped(self) -> bool:
        return self.guard is not None and self.guard.stop is not None

    @property
    def awaits_tools(self) -> bool:
        turn = self.last_turn
        return turn is not None and bool(turn.asked) and not (turn.forces_tool or self.stopped)

    def begin(self, work: "ModelCall | ToolUse", owner: "Owner") -> None:
        self.in_flight[work] = None
        self.owner, owner.latest_run = owner, self
        if self.kind == "inferred":
            self.session.runs.wake(self)
            # The task that crashed was only a part of this run, since it goes on.
            self.ledger.escaped = None

    def end(self, work: "ModelCall | ToolUse") -> None:
        self.in_flight.pop(work, None)
        self._settle()

    def _settle(self) -> None:
        if self.in_flight or self.children or self.closing:
            return
        if self.ending:
            self.close()
        elif self.kind == "inferred":
            self.session.runs.rest(self)

    def add(self, step: ModelStep | ToolStep) -> None:
        self.ledger.add(step)
        self.unsaved = True
        self._last_failure = step.failure
        if self.guard is not None:
            self.guard.add(step)
        above = self.parent
        while above is not None:
            above.ledger.add_from_child(step)
            above = above.parent

    def count_retries(self, level: RetryLevel, count: int = 1) -> None:
        self.ledger.count_retries(level, count)
        self.session.metrics.retries(self.agent, level, count)

    def waste(self, seq: int) -> None:
        if amount := self.ledger.waste(seq):
            self.session.metrics.wasted(self.agent, self.ledger.currency, amount)

    def keep_turn(self, turn: "Turn") -> None:
        self.session.turns.add(turn)
        self.turns[turn] = None
        self.last_turn = turn
        if len(self.turns) > MAX_TURNS:
            self._drop_turn(next(iter(self.turns)))

    def continue_turn(self, turn: "Turn") -> None:
        """A later call has taken over from `turn`."""
        if turn.continued:
            return
        turn.continued = True
        self._judge_tool_calls(turn)
        self.session.turns.forget_asked(turn)
        self._continued.append(turn)
        if len(self._continued) > CONTINUED_TURNS:
            self._drop_turn(self._continued.popleft())

    def _judge_tool_calls(self, turn: "Turn") -> None:
        if turn.asked and all(asked.failed for asked in turn.asked):
            self.waste(turn.seq)

    def _drop_turn(self, turn: "Turn") -> None:
        self._judge_tool_calls(turn)
        self.turns.pop(turn, None)
        self.session.turns.remove(turn)

    def fail(self, error: BaseException) -> None:
        if not is_clean_exit(error):
            self.ledger.escaped = escaped_failure(error, self._last_failure)
            if self.parent is not None:  # it keeps its code if it passes up
                self.parent._last_failure = self.ledger.escaped
            self._note_bad_calls()
            if self.session.content is not None:
                self.session.content.escaped(self, error)

    def _note_bad_calls(self) -> None:
        """A program that crashes on a tool's name or arguments leaves no tool step."""
        turn = self.last_turn
        if turn is not None and turn.step is not None and turn.asked:
            unseen = [each.call for each in turn.asked if not each.seen]
            found = bad_calls(unseen, turn.transcript.tools.schemas)
            turn.step = replace(turn.step, bad_calls=found)
            self.ledger.amend(turn.step)

    def crashed(self, error: BaseException) -> None:
        """An exception ended the thread or task in which this was the latest run."""
        with self.session:
            # An exception that another thread or task passed on has already failed its own run.
            passed_on = (id(error), type(error)) in self.session.crashes and not self.awaits_tools
            if not self.closed and self.kind == "inferred" and not passed_on:
                self.session.crashes.append((id(error), type(error)))
                self.fail(error)

    def leave(self, error: BaseException | None = None, end_ns: int | None = None) -> None:
        """The block, function or framework call that bounds this run is over."""
        if self.closed:
            return
        if error is not None:
            self.fail(error)
        self.ledger.end_ns = max(self.ledger.end_ns, end_ns or time_ns())
        self.ending = True
        self._settle()

    def close(self, *, cut_short: bool = False) -> None:
        if self.closing:
            return
        self.closing = True
        for work in list(self.in_flight):
            work.abandon()
        self.closed = True
        session, ledger = self.session, self.ledger
        session.runs.remove(self)
        # A program may end on a tool by design, so one that we saw run is not left open.
        asked = self.last_turn.asked if self.last_turn and self.awaits_tools else ()
        if cut_short or (self.kind == "inferred" and not all(each.seen for each in asked)):
            ledger.unfinished = True
        for turn in list(self.turns):
            self._drop_turn(turn)
        self._continued.clear()
        self.last_turn = self.owner = None
        self._report(ledger.record())
        ledger.steps = {}
        self.evidence = None
        if self.parent is not None:
            self.parent.children -= 1
            self.parent._settle()

    @shielded
    def _report(self, record: RunRecord) -> None:
        session = self.session
        session.end_span(self.span, record.end_ns)
        record = _diagnosed(record, self.settings) or record
        self.failed = record.outcome == "failed"
        session.metrics.run(record, self.context)
        if self.span.is_recording():
            spans.describe_run(self.span, record)
        self._save(record, still_open=False)

    def checkpoint(self) -> None:
        """Store the run as it stands, so that it can be read now and outlives a hard kill."""
        self.unsaved = False
        self._save(self.ledger.record(still_open=True), still_open=True)

    def _save(self, record: RunRecord, *, still_open: bool) -> None:
        session = self.session
        if session.store is not None:
            content = session.content
            evidence = content.to_store(self, record, still_open) if content else None
            session.store.save(record, evidence, still_open=still_open)

    def context_for_step(self, tool: "ToolUse | None", *, bound: bool) -> Context:
        """The parent of a new span: the program's own span where that lies inside this run."""
        if bound:
            current = trace.get_current_span()
            inside = current.get_span_context().trace_id == self.trace_id
            if inside and current is not self.outer_span:
                return trace.set_span_in_context(current)
        return tool.context if tool is not None and tool.run is self else self.context


_diagnosed = shielded(diagnose)


def process_run(session: "Session") -> Run | None:
    """The run of the whole process, where the user asked for one."""
    if session.settings.run_per != "process":
        return None
    run = session.runs.process
    if run is None or run.closed:
        run = session.runs.process = Run(session, "process")
    return run

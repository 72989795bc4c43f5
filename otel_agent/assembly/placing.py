"""Place a request in its run, and account for what it says about the calls before it."""

from opentelemetry import trace

from otel_agent.assembly.inferred_tools import infer_tools
from otel_agent.assembly.ledger import MAX_RETRY_REASONS
from otel_agent.assembly.linking import PROMPTLY_NS, Link, find_link
from otel_agent.assembly.runs import Run, process_run
from otel_agent.assembly.tracked import Turn
from otel_agent.capture.scope import Owner, Scope
from otel_agent.capture.session import Session
from otel_agent.diagnosis.repeats import visible_failure
from otel_agent.formats.transcript import (
    Messages,
    ToolSet,
    Transcript,
    changed_prefix,
    read_transcript,
    was_trimmed,
)
from otel_agent.records.names import ContextPart, Flag
from otel_agent.records.steps import ContextTokens
from otel_agent.records.wire import Request

RETRY_NS = 300 * 10**9


class Placement:
    """Built under the session's lock."""

    def __init__(
        self,
        session: Session,
        scope: Scope,
        owner: Owner,
        request: Request,
        messages: Messages,
        tools: ToolSet,
        now_ns: int,
        falls_back_from: Turn | None,
    ) -> None:
        tool = scope.tool
        parent = trace.get_current_span().get_span_context().span_id, tool.seq if tool else None
        link = find_link(session.turns, scope.run, owner, parent, request, messages, now_ns)
        self.fell_back = False
        if falls_back_from is not None and not falls_back_from.run.closed:
            link = link._replace(follows=None, repeats=falls_back_from, begins_with=None)
            self.fell_back = True  # the client did; the program did not ask again
        transcript = _read(link, request, messages, tools)
        run = scope.run or process_run(session) or _inferred_run(session, owner, link, now_ns)

        self.flags: tuple[Flag, ...] = ()
        self.follows: int | None = None
        self.repeats: int | None = None
        self.repeated: Turn | None = None
        self.followed: Turn | None = None
        self.results = link.results
        self.hook_saw_tools = False
        self.changed_prefix: ContextPart | None = None
        # How many messages were taken as read, on a spot check.
        self.known = len(link.begins_with.transcript.entries) if link.begins_with else 0
        if (before := link.follows) is not None:
            self.hook_saw_tools = any(asked.seen for asked in before.asked)
            infer_tools(before, messages, link, now_ns)
            for asked in before.asked:
                asked.seen = True  # a guard may stop this call, and the program send it again
            if before.run is run:
                self._follow(before, transcript, link, request)
            else:
                before.run.continue_turn(before)
                if before.run.kind == "inferred" and not before.run.in_flight:
                    session.runs.rest(before.run)

        self.turn = turn = Turn(run, run.ledger.next_seq(), owner, parent, transcript, transcript)
        turn.answers = tuple(result.call_id for result in link.results)
        turn.forces_tool = request.forces_tool
        if link.repeats is not None and link.repeats.run is run:
            self.repeated = link.repeats
        if run.opening is None:
            run.opening = transcript.digest
            if _retries_a_run(run, owner):
                run.count_retries("run")

    def _follow(self, before: Turn, transcript: Transcript, link: Link, request: Request) -> None:
        self.followed, self.follows = before, before.seq
        if request.conversation_id is not None:  # the server holds the history
            return
        extends = link.begins_with is before
        self.changed_prefix = changed_prefix(before.transcript, transcript, extends=extends)
        if (
            not extends
            and link.reply_at
            and was_trimmed(before.transcript, transcript, link.reply_at)
        ):
            self.flags = ("context_trimmed",)

    def commit(self) -> None:
        """Once the call is sure to be sent. One that a guard stops continues nothing."""
        before, turn = self.repeated, self.turn
        if self.followed is not None:
            turn.run.continue_turn(self.followed)
        if before is None or before.step is None:
            return
        reason = visible_failure(before.step) or "output_rejected"
        turn.tries = (*before.tries, reason)[-MAX_RETRY_REASONS:]
        turn.try_count, turn.first = before.try_count + 1, before.first
        self.repeats, self.follows = before.seq, before.step.follows
        turn.run.count_retries("sdk" if self.fell_back else "reask")
        turn.run.waste(before.seq)
        turn.run.continue_turn(before)


def _read(link: Link, request: Request, messages: Messages, tools: ToolSet) -> Transcript:
    before, held = link.follows, None
    if before is not None and (request.previous_response_id or request.conversation_id):
        context = before.transcript.context
        history = context.history + before.reply_tokens
        held = ContextTokens(context.system, 0, history, context.tool_results, context.by_tool)
    elif link.repeats is not None:
        held = link.repeats.transcript.held
    return read_transcript(
        messages,
        tools,
        request.previous_response_id,
        base=link.begins_with.transcript if link.begins_with else None,
        held=held if not (request.conversation_id and link.begins_with) else None,
        tool_names={asked.call.id: asked.call.name for asked in before.asked} if before else None,
    )


def _inferred_run(session: Session, owner: Owner, link: Link, now_ns: int) -> Run:
    if (before := link.follows or link.repeats) is not None and before.run.kind == "inferred":
        return before.run
    # A tool that ran just now, before any model call, began this task.
    run = owner.latest_run
    only_tools = run and not run.closed and run.kind == "inferred" and run.opening is None
    if run and only_tools and now_ns - run.ledger.end_ns <= PROMPTLY_NS:
        return run
    return Run(session, "inferred", start_ns=now_ns)


def _retries_a_run(run: Run, owner: Owner) -> bool:
    before = owner.recent[-1].run if owner.recent else None
    if before is None or before is run or before is run.parent or before.opening != run.opening:
        return False
    # A job that is due again with the same prompt is not trying again.
    if before.session is not run.session or run.ledger.start_ns - before.ledger.end_ns > RETRY_NS:
        return False
    return before.failed if before.closed else before.ledger.outcome == "failed"

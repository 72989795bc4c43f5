"""Choose the recorded reply for each model call of a replay."""

import os
import sys
import threading
from collections import defaultdict
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from otel_agent.formats.writing import written
from otel_agent.policies.replay.request_diff import Sent, common_messages, request_diff
from otel_agent.records.scrubbing import known_secrets, scrub
from otel_agent.records.steps import Failure
from otel_agent.records.text import NOT_JSON, from_json, to_json
from otel_agent.records.wire import Message, Reply
from otel_agent.store.database import StoreError, open_store
from otel_agent.store.kept_text import Cutter, options_of
from otel_agent.store.recording import STOPPED_STATUS, Plan, Recorded, Recording, read_recording

if TYPE_CHECKING:
    from otel_agent.capture.calls import ModelCall

MAX_COMPARED = 200  # unused calls, among which the one most like a request is found


class ReplayStopped(SystemExit):
    """Not an `Exception`, which an SDK would wrap and an agent would catch and try again."""


class Answer(NamedTuple):
    recorded: Recorded
    body: str | None
    failure: Failure | None  # how the call ended, after `body` if there is one


def _parsed(text: str) -> Any:
    return text if (value := from_json(text)) is NOT_JSON else value


def _as_recorded(recorded: Recorded) -> Sent:
    call = recorded.call
    messages = recorded.evidence.messages(call.seq) or []
    return Sent(call.format, _parsed(call.options), _parsed(call.tools), messages)


class Player:
    def __init__(self, plan: Plan, problem: str | None = None) -> None:
        self.plan = plan
        self.live = plan.live_from == 1
        self._problem = problem  # why no call can be answered
        self._stopped = False
        self._lock = threading.RLock()
        self._secrets = known_secrets(os.environ)

    def stop(self, reason: str, **facts: Any) -> NoReturn:
        if not self._stopped:
            self._stopped = True
            if os.path.isdir(os.path.dirname(self.plan.journal)):
                self.plan.note("stopped", reason=reason, **facts)
            else:
                print(f"otel-agent: {reason}", file=sys.stderr)
        raise ReplayStopped(STOPPED_STATUS)

    def check(self) -> None:
        if self._stopped or self._problem:
            self.stop(self._problem or "")

    @cached_property
    def _recording(self) -> Recording:
        try:
            with closing(open_store(Path(self.plan.store), create=False)) as db:
                return read_recording(db, self.plan.run_id)
        except (StoreError, IndexError) as error:
            self.stop(f"the recording can no longer be read: {error}")

    @cached_property
    def _unused(self) -> dict[int, Recorded]:
        return dict(enumerate(self._recording.calls))

    @cached_property
    def _by_ending(self) -> dict[tuple[object, ...], list[int]]:
        index: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for at, recorded in enumerate(self._recording.calls):
            call = recorded.call
            last = call.added or recorded.evidence.messages(call.seq) or []
            index[call.shared + len(call.added), *last[-1:]].append(at)
        return index

    def _as_kept(self, call: "ModelCall") -> Sent:
        """The request as the store would have kept it when the run was recorded."""
        notes = next(each for each in self._recording.calls if each.inside).evidence.run
        cutter = Cutter(notes.text_bytes)

        def clean(text: str) -> str:
            return scrub(text, self._secrets) if notes.scrubbing else text

        messages = []
        for index in range(len(call.messages)):
            role, text, calls, results, media = cutter.message(call.messages[index])
            calls = tuple(each._replace(arguments=clean(each.arguments)) for each in calls)
            results = tuple(each._replace(text=clean(each.text)) for each in results)
            messages.append(Message(role, clean(text), calls, results, media))
        tools = to_json(call.request.tools) if call.request.tools else ""
        options, tools = (clean(cutter(text)) for text in (options_of(call.body), tools))
        return Sent(call.reader.name, _parsed(options), _parsed(tools), messages)

    def _same(self, sent: Sent) -> int | None:
        ending = len(sent.messages), *sent.messages[-1:]
        for at in self._by_ending.get(ending, ()):
            if at in self._unused and _as_recorded(self._unused[at]) == sent:
                return at
        return None

    def _nearest(self, sent: Sent) -> int | None:
        """The earliest of the run's unused calls that has most in common with `sent`."""

        def likeness(at: int) -> tuple[bool, bool, int]:
            old = _as_recorded(self._unused[at])
            return old.format == sent.format, old.tools == sent.tools, common_messages(old, sent)

        inside = [at for at, recorded in self._unused.items() if recorded.inside][:MAX_COMPARED]
        # Only the next call of each conversation: a later round is never the answer to this one.
        waiting = {(id(self._unused[at].evidence), self._unused[at].step.seq) for at in inside}
        due = [
            at
            for at in inside
            for each in [self._unused[at]]
            if (id(each.evidence), each.step.repeats or each.step.follows) not in waiting
        ]
        return max(due, key=likeness, default=None)

    def _goes_live(self, at: int | None) -> bool:
        if (first := self.plan.live_from) is None:
            return False
        calls = self._recording.calls
        return at is None or any((each.round or 0) >= first for each in calls[: at + 1])

    def answer(self, call: "ModelCall") -> Answer | None:
        """None where the call should go to the provider."""
        with self._lock:
            self.check()
            if not self.live:
                sent = self._as_kept(call)
                same = self._same(sent)
                at = self._nearest(sent) if same is None else same
                self.live = self._goes_live(at)
            if self.live:
                self.plan.note("live", run=call.run.ledger.identity.id, seq=call.turn.seq)
                return None
            if at is None:
                self.stop("the program makes a model call after the last recorded one", kind="end")
            recorded = self._unused.pop(at)
            if same is None:
                reason = f"the request differs from the recorded {recorded.label}"
                diff = request_diff(_as_recorded(recorded), sent)
                # A reply in another shape would only fail in some stranger way.
                alike = recorded.call.format == sent.format
                if not (self.plan.keep_going and alike):
                    self.stop(reason, kind="differs" if alike else "other", diff=diff)
                self.plan.note("differs", reason=reason, diff=diff)
            answer = self._reply(recorded, call)
            self.plan.note("served", inside=recorded.inside, run=call.run.ledger.identity.id)
            return answer

    def _reply(self, recorded: Recorded, call: "ModelCall") -> Answer:
        kept, step = recorded.call, recorded.step
        if (given := self.plan.replies.get(str(recorded.round))) is not None:
            return Answer(recorded, self._from_file(given, recorded, call), None)
        if recorded.obstacle:
            self.stop(f"{recorded.label} {recorded.obstacle}")
        body, failure = kept.raw_reply, step.failure
        refused = failure is not None and (failure.status or 0) >= 400
        reshaped = step.stream != call.request.stream or (kept.rebuilt and step.stream)
        if not refused and ((body is None and kept.reply_scrubbed) or (body and reshaped)):
            said = Reply(step.response_id, None, kept.reply_text, kept.tool_calls)
            said.flags, said.usage = step.flags, step.usage
            body = self._written(said, recorded, call)
        elif body is None and not refused and (failure is None or failure.code == "app_error"):
            self.stop(f"{recorded.label} got no reply when it was recorded", kind="end")
        return Answer(recorded, body, failure)

    def _from_file(self, given: str, recorded: Recorded, call: "ModelCall") -> str:
        """The model's words, or a whole body in the provider's format."""
        if call.request.stream and given.startswith(("data:", "event:")):
            return f"{given}\n\n"
        value = from_json(given)
        if isinstance(value, dict) and _is_body(value):
            if not call.request.stream:
                return given
            return self._written(call.reader.read_reply(value), recorded, call)
        return self._written(Reply(text=given, usage=recorded.step.usage), recorded, call)

    def _written(self, reply: Reply, recorded: Recorded, call: "ModelCall") -> str:
        body = written(call.reader.name, call.request, reply)
        return body or self.stop(f"{recorded.label} needs a whole reply in the provider's JSON")


def _is_body(value: dict[str, Any]) -> bool:
    """A model's own JSON answer may have a field such as `output` too."""
    choices = value.get("choices")
    first = choices[0] if isinstance(choices, list) and choices else None
    return (
        (isinstance(first, dict) and ("message" in first or "finish_reason" in first))
        or (value.get("object") == "response" and "output" in value)
        or (value.get("object") == "list" and "data" in value)
        or (value.get("type") == "message" and isinstance(value.get("content"), list))
    )

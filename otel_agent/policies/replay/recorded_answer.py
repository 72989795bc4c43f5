"""Make the answer to a call from what the store kept of its reply, or from the user's file."""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NamedTuple

from otel_agent.formats.routes import TRANSLATED
from otel_agent.formats.sse import as_event, is_event_stream
from otel_agent.formats.writing import is_whole_reply, write_reply, write_stream
from otel_agent.records.answers import Answer, BrokenConnection, Stall
from otel_agent.records.text import from_json
from otel_agent.records.wire import Reader, Reply, Request, Usage
from otel_agent.store.recording import Recorded

CANCEL_SECONDS = 5.0  # how long we wait past the time at which the program cancelled a call

_AWS_ERROR = re.compile(r"An error occurred \((.*?)\) when calling [\w ]+(?:\(.*?\))?: (.*)", re.S)
_GOOGLE_ERROR = re.compile(r"\w+ [^.]*\. (\{.*\})", re.S)


class NoAnswer(Exception):
    """Its message completes a sentence that begins with the recorded call's label."""


class NoReplyRecorded(NoAnswer):
    pass


class _ServerError(NamedTuple):
    body: Any
    aws_code: str | None = None

    def as_event(self) -> str:
        event = self.body if self.aws_code is None else {self.aws_code: self.body}
        return as_event(json.dumps(event).encode()).decode()


def answer_from_file(given: str, recorded: Recorded, reader: Reader, request: Request) -> Answer:
    """`given` is the model's words, or a whole reply in the provider's format."""
    value = from_json(given)
    if request.stream and given.startswith(("data:", "event:")):
        body: str | None = f"{given}\n\n"
    elif isinstance(value, dict) and is_whole_reply(reader, value):
        body = write_stream(reader, request, value) if request.stream else given
    else:
        usage = Usage((recorded.step.usage or Usage()).input_tokens)
        body = write_reply(reader, request, Reply(text=given, usage=usage))
    return Answer(_written(body), headers=_headers(recorded))


def answer_as_recorded(
    recorded: Recorded, reader: Reader, request: Request, give_up: Callable[[], object]
) -> Answer:
    """`give_up` is called if the program does not cancel a call that it cancelled before."""
    if recorded.obstacle:
        raise NoAnswer(recorded.obstacle)
    kept, failure = recorded.call, recorded.step.failure
    headers, error = _headers(recorded), _server_error(recorded)
    status = (failure and failure.status) or 200
    if status >= 400 and not _reply_began(recorded, reader):
        if error is not None and error.aws_code is not None:
            headers += (("x-amzn-errortype", error.aws_code),)
        # Where the body was not kept, LiteLLM's message quotes it after the provider's name.
        quoted = json.dumps(error.body) if error else "".join(kept.errors[:1]).partition(" - ")[2]
        return Answer(kept.raw_reply or quoted, status, headers)

    body, ending = _body(recorded, reader, request), _ending(recorded, give_up)
    if body is None and ending is None:
        raise NoReplyRecorded("got no reply when it was recorded")
    if body is not None and error is not None and request.stream:
        body += error.as_event()
    return Answer(body, 200, headers, ending)


def _reply_began(recorded: Recorded, reader: Reader) -> bool:
    """Google's SDK and LiteLLM also give a status to errors that follow an HTTP 200."""
    kept = recorded.call
    if reader in TRANSLATED and kept.raw_reply:
        return not any(name.endswith("HTTPStatusError") for name, _ in _exceptions(recorded))
    return kept.rebuilt or is_event_stream((kept.raw_reply or "").encode())


def _exceptions(recorded: Recorded) -> tuple[tuple[str, str], ...]:
    failure, messages = recorded.step.failure, chain(recorded.call.errors, repeat(""))
    return tuple((raised.type, next(messages)) for raised in failure.chain) if failure else ()


def _written(body: str | None) -> str:
    if body is None:
        raise NoAnswer("needs a whole reply in the provider's own format; see --reply")
    return body


def _body(recorded: Recorded, reader: Reader, request: Request) -> str | None:
    kept, step = recorded.call, recorded.step
    raw = kept.raw_reply
    if raw == "" and step.failure and step.failure.type.startswith("litellm."):
        return None  # LiteLLM puts an empty response on the error of a request that got none
    if raw and kept.rebuilt and request.stream and isinstance(body := from_json(raw), dict):
        return _written(write_stream(reader, request, body))
    # A stream that holds a key is not stored. One stored as AWS's binary frames is unreadable.
    is_lost = kept.reply_scrubbed if raw is None else raw.startswith("\0")
    if is_lost or (raw and step.stream != request.stream):
        said = Reply(step.response_id, None, kept.reply_text, kept.tool_calls)
        said.flags, said.usage = step.flags, step.usage
        return _written(write_reply(reader, request, said))
    return raw


def _headers(recorded: Recorded) -> tuple[tuple[str, str], ...]:
    step = recorded.step
    headers = {"x-should-retry": "false"}  # the recorded reply came after the SDK's last attempt
    if step.request_id and step.request_id.isascii():
        names = ("x-request-id", "request-id", "x-amzn-requestid")
        headers |= dict.fromkeys(names, step.request_id)
    if step.provider == "aws.bedrock" and step.usage is not None:
        # For some of Bedrock's models, only the headers have the counts.
        counts = {"input": step.usage.input_tokens, "output": step.usage.output_tokens}
        headers |= {f"x-amzn-bedrock-{side}-token-count": str(n) for side, n in counts.items() if n}
    return tuple(headers.items())


def _server_error(recorded: Recorded) -> _ServerError | None:
    """Google's SDK and botocore raise an error before we see it, but their messages quote it."""
    failure, messages = recorded.step.failure, recorded.call.errors
    if failure is None or not messages:
        return None
    if failure.type.startswith("botocore.") and (found := _AWS_ERROR.fullmatch(messages[0])):
        return _ServerError({"message": found[2]}, found[1])
    if failure.type.startswith("google.") and (found := _GOOGLE_ERROR.fullmatch(messages[0])):
        with suppress(ValueError, SyntaxError, RecursionError):
            return _ServerError(ast.literal_eval(found[1]))
    return None


def _ending(recorded: Recorded, give_up: Callable[[], object]) -> BrokenConnection | Stall | None:
    failure, exceptions = recorded.step.failure, _exceptions(recorded)
    if failure is None or not exceptions or _server_error(recorded):  # any error is in the body
        return None
    if failure.type.endswith(("Cancelled", "CancelledError")):
        return Stall(recorded.step.seconds + CANCEL_SECONDS, give_up)
    if failure.status:  # LiteLLM made it up, so only the causes show what happened
        broke = any(name.startswith("httpx") for name, _ in exceptions)
    else:
        broke = failure.code in ("timeout", "connection")
    return BrokenConnection(failure.timed_out, exceptions) if broke else None

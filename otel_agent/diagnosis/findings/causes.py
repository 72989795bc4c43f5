"""Why one model call failed or was rejected, and what to do about it."""

from typing import NamedTuple

from otel_agent.diagnosis.schemas import JSON_IN_A_STRING
from otel_agent.diagnosis.wording import describe, quoted
from otel_agent.records.names import ErrorCode, Layer
from otel_agent.records.steps import ModelStep, Problem


class Cause(NamedTuple):
    layer: Layer
    text: str  # a clause
    advice: str


BY_CODE: dict[ErrorCode, Cause] = {
    "rate_limited": Cause(
        "provider",
        "the provider's rate limit was reached",
        "Send fewer calls at once, or ask the provider for a higher limit.",
    ),
    "quota_exhausted": Cause(
        "provider",
        "the account's credit or quota is used up",
        "Add credit or raise the quota; retrying will not help.",
    ),
    "auth": Cause(
        "provider",
        "the provider refused the credentials",
        "Check the API key, and that it may use this model on this host.",
    ),
    "timeout": Cause(
        "provider", "the call timed out", "Raise the client's timeout, or stream the reply."
    ),
    "connection": Cause(
        "provider",
        "the connection to the provider failed",
        "Check the base URL, and any proxy between the program and the provider.",
    ),
    "provider_error": Cause(
        "provider",
        "the provider reported an error of its own",
        "Check the provider's status, and retry with backoff or fall back to another model.",
    ),
    "bad_request": Cause(
        "program",
        "the provider refused the request as invalid",
        "Fix the parameter, model name or message that the provider's error names.",
    ),
    "context_length_exceeded": Cause(
        "context",
        "the request did not fit the model's context window",
        "Trim or summarise the history before the call, or use a model with a larger window.",
    ),
    "content_filtered": Cause(
        "provider",
        "the provider's content filter blocked it",
        "Find the passage that trips the filter; the same request will be blocked again.",
    ),
    "output_rejected": Cause(
        "model_output",
        "the reply could not be read as the type that was asked for",
        "Turn on strict structured output, or loosen the type.",
    ),
    "tool_failed": Cause(
        "tool", "a tool failed", "Fix the tool, or catch its error and hand it to the model."
    ),
    "cancelled": Cause("program", "the program cancelled it", "Look at what cancels the call."),
    "app_error": Cause(
        "program",
        "the program raised an exception of its own",
        "Fix the code at the last frame of the exception.",
    ),
}
_RAISE_LIMIT = "Raise the call's output limit, or ask for a shorter answer."


def why_failed(call: ModelStep) -> Cause:
    code = call.failure.code if call.failure else "app_error"
    if code == "output_rejected" and (call.defect or "output_limit" in call.flags):
        return why_rejected(call, sure=True)
    if code == "bad_request" and "context_trimmed" in call.flags:
        return Cause(
            "context",
            "the provider refused the request just after its history was trimmed",
            "Trim whole rounds, so that no tool call is parted from its result.",
        )
    return BY_CODE[code]


def why_rejected(call: ModelStep, *, sure: bool = False) -> Cause:
    """Without a verdict we name a visible defect, which may not be the program's own reason."""
    verdict = call.verdict if call.verdict and not call.verdict.passed else None
    problem = (verdict and verdict.problem) or call.defect
    if call.verdict is not None and call.verdict.passed:
        problem = None  # The program could read the reply.
    unparsed = verdict is None or verdict.layer == "syntax"
    if unparsed and "output_limit" in call.flags:
        limit = f" of {call.max_tokens:,} tokens" if call.max_tokens else ""
        return Cause(
            "model_output", f"the reply was cut off at the output limit{limit}", _RAISE_LIMIT
        )
    if unparsed and "stream_incomplete" in call.flags:
        advice = "Read the stream to its end, and look for a proxy that closes it."
        return Cause("provider", "the stream ended before the reply did", advice)
    if unparsed and "content_filter" in call.flags:
        return BY_CODE["content_filtered"]
    if verdict is not None:
        text = f"{quoted(verdict.validator or 'the validator')} rejected the reply"
        if verdict.problem is not None:
            text += f" because {describe(verdict.problem, 'the validator')}"
        elif verdict.raised is not None:
            text += f" with {verdict.raised}"
        if problem is None or problem.kind == "rule" or not verdict.problem:
            advice = "Check that the rule is right, and if it is, state it in the prompt."
            return Cause("validator", text, advice)
        return Cause(_layer(problem), text, _advice(problem))
    if "tool_arguments" in call.flags:
        return Cause("model_output", "the arguments of a tool call were cut off", _RAISE_LIMIT)
    if problem is not None:
        text = f"the reply was {'' if sure else 'probably '}rejected because {describe(problem)}"
        return Cause(_layer(problem), text, _advice(problem))
    return Cause(
        "validator",
        "nothing was visibly wrong with the reply, so a check in the program probably rejected it",
        "Wrap the validator in otel_agent.check to record the field and rule that fail.",
    )


def _is_wrapping(problem: Problem) -> bool:
    return problem.kind in ("code_fence", "prose") or problem.actual == JSON_IN_A_STRING


def _layer(problem: Problem) -> Layer:
    """If a good answer was only wrapped, as in a code fence, the fault lies with the parser."""
    return "validator" if _is_wrapping(problem) else "model_output"


def _advice(problem: Problem) -> str:
    if _is_wrapping(problem):
        return "Read the reply with otel_agent.parse_json, which accepts this with no second call."
    if problem.kind == "cut_off":
        return _RAISE_LIMIT
    if problem.field is None:
        return "Turn on the provider's structured output, with a strict schema."
    field = quoted(problem.field)
    return f"Send a strict schema with the request, or say in the prompt what {field} must be."

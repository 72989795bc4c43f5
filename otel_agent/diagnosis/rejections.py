"""Read a validator's answer or exception as a verdict, which holds types and no values."""

import json
from collections.abc import Iterator
from dataclasses import replace
from traceback import walk_tb
from typing import Any, NamedTuple

from otel_agent.diagnosis.errors import causes, type_name
from otel_agent.diagnosis.repairs import UnreadableJSON
from otel_agent.diagnosis.replies import syntax_problem
from otel_agent.diagnosis.schemas import child, type_of
from otel_agent.records.steps import Problem, Verdict
from otel_agent.records.text import short_name, to_text

MAX_SCHEMA_NODES = 20_000

# By the first word of a Pydantic error's type, such as int_parsing or list_type.
_EXPECTED = {
    **dict.fromkeys(("list", "tuple", "set", "frozen", "iterable"), "an array"),
    **dict.fromkeys(("dict", "model", "dataclass", "mapping"), "an object"),
    **dict.fromkeys(("float", "decimal"), "a number"),
    "int": "an integer",
    "string": "a string",
    "bool": "a boolean",
    "none": "null",
}
_LIMITS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length")
_LAYERS = {
    **dict.fromkeys(("cut_off", "code_fence", "prose", "not_json", "empty"), "syntax"),
    **dict.fromkeys(("ambiguous", "too_long"), "syntax"),
    "rule": "rule",
}


class Rejection(NamedTuple):
    verdict: Verdict
    value: str | None = None  # the value that was refused, which counts as content


def is_refusal(result: object) -> bool:
    """Whether a validator returned `False`, or a tuple that begins with `False`."""
    return (result[0] if type(result) is tuple and result else result) is False


def read_rejection(error: BaseException | None, handled: BaseException | None) -> Rejection:
    """`handled` was already being handled when the validator began, so it is not the cause."""
    problem = value = None
    for link in causes(error) if error is not None else ():
        if link is handled or problem is not None:
            break
        if isinstance(link, UnreadableJSON):
            problem = Problem(link.kind)
        elif isinstance(link, json.JSONDecodeError):
            problem = syntax_problem(link.doc)
        elif type_name(link) == "pydantic_core.ValidationError":
            problem, value = _from_pydantic(link)
    layer = _LAYERS.get(problem.kind, "schema") if problem else "rule"
    raised = None if error is None else type_name(error)
    return Rejection(Verdict(False, layer, problem, raised=raised), value)


def _from_pydantic(error: Any) -> tuple[Problem | None, str | None]:
    if not (errors := error.errors(include_url=False)):
        return None, None
    first = errors[0]
    kind, given, place = first["type"], first["input"], first["loc"]
    if kind == "json_invalid" and not place:
        text = given.decode(errors="replace") if isinstance(given, bytes) else str(given)
        return syntax_problem(text), None
    if kind == "extra_forbidden":
        return Problem("unknown_field", _path(place[:-1], error)), to_text({place[-1]: given})
    field = _path(place, error)
    if kind == "missing":
        return Problem("missing_field", field), None
    problem = Problem("rule", field, None, type_of(given))
    if kind.endswith(("_type", "_parsing", "_from_float")):
        name = kind.partition("_")[0]
        problem = replace(
            problem, kind="wrong_type", expected=_EXPECTED.get(name, f"a valid {name}")
        )
    elif kind in ("literal_error", "enum"):
        problem = replace(problem, kind="not_allowed")
    elif kind not in ("value_error", "assertion_error"):
        context = first.get("ctx") or {}
        limit = next((context[key] for key in _LIMITS if key in context), None)
        rule = f"{kind} {limit:.15g}" if isinstance(limit, int | float) else kind
        problem = replace(problem, expected=short_name(rule, 80))
    return problem, to_text(given)


def _path(place: tuple[int | str, ...], error: BaseException) -> str | None:
    """A key of a dict is the model's own text, so only declared names are kept."""
    declared = set(_declared_names(error)) if place else ()
    path = ""
    for part in place:
        if isinstance(part, int):
            path += "[]"
        else:
            path = child(path, part if part in declared else "*")
    return path or None


def _declared_names(error: BaseException) -> Iterator[str]:
    """An error does not hold its schema, but the model or adapter in its last frame does."""
    pending: list[Any] = []
    for frame, _ in list(walk_tb(error.__traceback__))[-1:]:
        if str(frame.f_globals.get("__name__")).startswith("pydantic."):
            for owner in map(frame.f_locals.get, ("cls", "self", "s")):
                pending.append(getattr(owner, "__pydantic_core_schema__", None))
                pending.append(getattr(owner, "core_schema", None))
    for _ in range(MAX_SCHEMA_NODES):
        if not pending:
            return
        node = pending.pop()
        if type(node) in (list, tuple):
            pending.extend(node)
        elif type(node) is dict:
            if type(fields := node.get("fields")) is dict:
                yield from fields
            yield from (
                node[key] for key in ("name", "validation_alias") if type(node.get(key)) is str
            )
            pending.extend(node.values())


def merged(old: Verdict | None, new: Verdict) -> Verdict:
    """Combine two checks of one reply. A rejection stands unless a later check supersedes it."""
    if old is None:
        return new
    repairs = tuple(dict.fromkeys(old.repairs + new.repairs))
    # After a syntax or schema error, a program often tries another way to read the reply.
    superseded = old.layer in ("syntax", "schema") or old.validator == new.validator
    stands = not old.passed and not (superseded and new.passed)
    return replace(old if stands else new, repairs=repairs)

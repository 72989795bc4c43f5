"""Check a tool call's arguments against its schema, and the schema against its function."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from otel_agent.diagnosis.schemas import TYPE_WORDS, declared_types, schema_problem, type_of
from otel_agent.diagnosis.signatures import Signature, signature_of
from otel_agent.records.steps import Problem
from otel_agent.records.text import NOT_JSON, from_json, short_name
from otel_agent.records.wire import Json

MAX_CHECKED_CHARS = 1_000_000
# Kinds of problem in which the schema and the function disagree, whatever the model sends.
DISAGREEMENTS = ("schema_lacks", "schema_optional", "schema_type", "function_lacks")
_NUMBERS = {"integer", "number"}


def argument_problem(
    arguments: str,
    schema: Json | None,
    function: Callable[..., Any] | None,
    passed: str | None = None,
    error: BaseException | None = None,
) -> Problem | None:
    """What is wrong with `arguments` (JSON text), by the request's schema or the signature.

    `passed` is what the program gave the function, and `error` is what that raised.
    """
    if len(arguments) > MAX_CHECKED_CHARS:
        return None
    text = arguments.strip()
    value = from_json(text) if text else {}
    if value is NOT_JSON:
        return Problem("cut_off" if text[0] == "{" and text[-1] != "}" else "not_json")
    if value is None:  # Some models send null to a tool that has no parameters.
        value = {}
    problem = schema_problem(value, schema)
    signature = None if function is None else signature_of(function)
    if problem or signature is None or not isinstance(value, dict):
        return problem
    if (
        passed is not None
        and passed != arguments
        and not _passed_unchanged(value, from_json(passed))
    ):
        return None
    properties = schema.get("properties") if schema else None
    declared = properties if isinstance(properties, dict) else {}
    if isinstance(error, TypeError) and (
        refused := _signature_mismatch(error, value, signature, declared)
    ):
        return replace(refused, fatal=True)
    return _disagreement(value, signature, schema, declared) if schema and declared else None


def _passed_unchanged(value: dict[str, Any], passed: object) -> bool:
    """If the program renames or converts the arguments, the signature need not match the schema."""
    return isinstance(passed, dict) and all(
        name in passed and passed[name] == item for name, item in value.items()
    )


def _signature_mismatch(
    error: TypeError, value: dict[str, Any], signature: Signature, declared: dict[str, Any]
) -> Problem | None:
    """The mismatch that Python's TypeError names, if it is about the arguments."""
    message = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    if "unexpected keyword argument" in message:
        for name in value:
            if name not in signature.types and f"'{name}'" in message:
                known = name in declared
                return _field_problem("function_lacks", name) if known else Problem("unknown_field")
    elif "() missing " in message:
        for name in signature.required:
            if name not in value and f"'{name}'" in message:
                return _field_problem(
                    "schema_optional" if name in declared else "schema_lacks", name
                )
    return None


def _disagreement(
    value: dict[str, Any], signature: Signature, schema: Json, declared: dict[str, Any]
) -> Problem | None:
    """A mismatch between schema and function that this call survived, but a later one may not."""
    types = signature.types
    # The program may supply some arguments itself, such as a context object.
    injected = any(name not in value for name in signature.required)
    if (injected and not value) or not (signature.takes_others or value.keys() <= types.keys()):
        return None  # The program adapts the arguments before it calls the function.
    required = schema.get("required")
    for name, field in declared.items():
        if name not in types:
            if not signature.takes_others:
                return _field_problem("function_lacks", name)
            continue
        optional = isinstance(required, list) and name not in required
        if optional and name in value and name in signature.required:
            return _field_problem("schema_optional", name)
        taken_type = types[name]
        if (
            name in value
            and taken_type
            and isinstance(field, dict)
            and field.get("type") != taken_type
        ):
            offered_types = declared_types(field)
            if (
                offered_types
                and taken_type not in offered_types
                and not {taken_type, *offered_types} <= _NUMBERS | {"null"}
            ):
                words = TYPE_WORDS[taken_type], type_of(value[name])
                return Problem("schema_type", short_name(name), *words)
    return None


def _field_problem(kind: str, name: str) -> Problem:
    return Problem(kind, short_name(name))


def has_idempotency_key(arguments: str) -> bool:
    # The first letter is left off to match both idempotency_key and IdempotencyKey.
    value = from_json(arguments) if "dempoten" in arguments else None
    return isinstance(value, dict) and any("dempoten" in key and value[key] for key in value)

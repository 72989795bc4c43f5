"""Find the first place where a value breaks the shape that a JSON Schema gives it.

It runs on every tool call and reads only shape: types, required and forbidden fields, and
enumerations. What it does not understand passes. A problem names only fields of the schema.
"""

from collections.abc import Iterator
from typing import Any

from otel_agent.records.steps import Problem
from otel_agent.records.text import from_json, short_name

MAX_VALUES = 5_000  # One check looks at this many values, and lets the rest pass.
MAX_DEPTH = 32
JSON_IN_A_STRING = "a string holding JSON"

TYPE_WORDS = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
JSON_TYPES: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}


def type_of(value: object) -> str:
    """A value's type in words."""
    holds_json = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    if holds_json and isinstance(from_json(str(value)), list | dict):
        return JSON_IN_A_STRING
    name = JSON_TYPES.get(type(value))
    return TYPE_WORDS[name] if name else short_name(type(value).__name__, 60)


def declared_types(schema: dict[str, Any]) -> list[str]:
    """The schema's type names, or an empty list if any of them is not a JSON type."""
    given = schema.get("type")
    # Google writes them in capitals.
    names = [str(name).lower() for name in (given if isinstance(given, list) else (given,))]
    return names if all(name in TYPE_WORDS for name in names) else []


def child(path: str, name: object) -> str:
    return short_name(f"{path}.{name}" if path else name)


def resolve(schema: Any, root: Any) -> Any:
    """What a local `$ref` points to, or None."""
    steps = str(schema["$ref"]).split("/")
    target = root if steps[0] == "#" else None
    for step in steps[1:]:
        target = target.get(step) if isinstance(target, dict) else None
    return target


def alternatives(schema: Any, root: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """The plain schemas that `schema` offers a choice of. An empty one allows anything."""
    if not isinstance(schema, dict) or depth > 4:
        yield {}
    elif "$ref" in schema:
        yield from alternatives(resolve(schema, root), root, depth + 1)
    elif isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        for choice in choices:
            yield from alternatives(choice, root, depth + 1)
    else:
        yield schema


def schema_problem(value: object, schema: object) -> Problem | None:
    return _Check(schema).problem(value, schema, "", 0)


class _Check:
    __slots__ = ("root", "values_left")

    def __init__(self, root: object) -> None:
        self.root = root
        self.values_left = MAX_VALUES

    def problem(self, value: object, schema: Any, path: str, depth: int) -> Problem | None:
        self.values_left -= 1
        if not isinstance(schema, dict) or self.values_left < 0 or depth > MAX_DEPTH:
            return None
        if value is None and schema.get("nullable"):
            return None
        depth += 1
        if "$ref" in schema:
            return self.problem(value, resolve(schema, self.root), path, depth)
        actual = JSON_TYPES.get(type(value))
        if schema.get("type") != actual and (wanted := declared_types(schema)):
            whole = actual == "integer" or (isinstance(value, float) and value.is_integer())
            if actual not in wanted and not (whole and {"integer", "number"} & set(wanted)):
                expected = " or ".join(TYPE_WORDS[name] for name in wanted)
                return Problem("wrong_type", path or None, expected, type_of(value))
        allowed = [schema["const"]] if "const" in schema else schema.get("enum")
        # Google lists the numbers of an enumeration as strings.
        if allowed and isinstance(allowed, list) and value not in allowed:
            listed = actual in ("integer", "number") and str(value) in allowed
            if not listed:
                return Problem("not_allowed", path or None, None, type_of(value))
        if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list) and (
            found := self._choice(value, choices, path, depth)
        ):
            return found
        if isinstance(parts := schema.get("allOf"), list):
            for part in parts:
                if found := self.problem(value, part, path, depth):
                    return found
        if isinstance(value, dict):
            return self._fields(value, schema, path, depth)
        if isinstance(value, list) and "items" in schema and "prefixItems" not in schema:
            for item in value[:MAX_VALUES]:
                if found := self.problem(item, schema["items"], f"{path}[]", depth):
                    return found
        return None

    def _choice(self, value: object, choices: list[Any], path: str, depth: int) -> Problem | None:
        other_types, same_type = [], []
        for choice in choices:
            found = self.problem(value, choice, path, depth)
            if found is None:
                return None
            if found.kind == "wrong_type" and found.field == (path or None):
                other_types.append(str(found.expected))
            else:
                same_type.append(found)
        if same_type:
            # If several choices have the right type, we cannot tell which one was meant.
            return same_type[0] if len(same_type) == 1 else Problem("no_match", path or None)
        expected = " or ".join(dict.fromkeys(other_types))
        return Problem("wrong_type", path or None, expected, type_of(value)) if expected else None

    def _fields(
        self, value: dict[str, Any], schema: dict[str, Any], path: str, depth: int
    ) -> Problem | None:
        properties, others = schema.get("properties"), schema.get("additionalProperties")
        if not isinstance(properties, dict):
            properties = {}
        if isinstance(required := schema.get("required"), list):
            for name in required:
                if isinstance(name, str) and name not in value:
                    return Problem("missing_field", child(path, name))
        for name, item in value.items():
            if name in properties:
                found = self.problem(item, properties[name], child(path, name), depth)
            elif "patternProperties" in schema:
                continue
            elif others is False:
                found = Problem("unknown_field", path or None)
            else:
                found = self.problem(item, others, child(path, "*"), depth)
            if found:
                return found
        return None

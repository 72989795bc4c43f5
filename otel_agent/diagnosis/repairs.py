"""Read the JSON in a model's text, repairing only what has a single possible meaning.

json-repair makes something of any input: it closes cut-off output and invents missing values.
So we give it only the mistakes that we recognise, and never the strings, which it would trim.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from otel_agent.diagnosis.schemas import MAX_DEPTH, alternatives, declared_types
from otel_agent.records.text import NOT_JSON, from_json

MAX_REPAIRED_CHARS = 1_000_000

_MESSAGES = {
    "cut_off": "Your output was cut off before its JSON ended, so none of it was used. Send it"
    " again, complete and shorter: leave out what is optional, or send it in several parts.",
    "empty": "Your reply was empty. Reply with one JSON value and nothing else.",
    "not_json": "Your output is not valid JSON{}. Reply with one JSON value and nothing else.",
    "ambiguous": "Your output holds more than one JSON value. Reply with one and nothing else.",
    "too_long": "Your output is not valid JSON, and is too long to repair. Send it again shorter,"
    " as one valid JSON value.",
}
_THINKING = re.compile(r"\s*<(think|thinking)>")
_FENCED = re.compile(r"```[a-z]*\s(.*)```", re.IGNORECASE | re.DOTALL)
_FENCE_BEFORE = re.compile(r"```(?:json\w?)?\s*\Z", re.IGNORECASE)
# A bracket that opens JSON, unlike those of "{name}" or "[a link]".
_OPENING = re.compile(
    r"""\{\s*+(?:["'}]|/[/*]|\w++\s*+(?::|\Z)|\Z)"""
    r"""|\[\s*+(?:["'{\[\]]|/[/*]|-?\d|(?:true|false|null|True|False|None)\b|\Z)"""
)
_CITATION = re.compile(r"\[[\d,\s-]*\]")
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')|(?P<comment>//[^\n]*+|/\*.*?\*/)"""
    r"""|(?P<unclosed>["']|/\*)|(?P<mark>[{}\[\]:,])|(?P<word>[^\s{}\[\]:,"/]++|/)""",
    re.DOTALL,
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null")
_PYTHON = {"True": "true", "False": "false", "None": "null"}
_IN_SINGLE_QUOTES = re.compile(r'\\.|"', re.DOTALL)
_PLACEHOLDER = re.compile(r'"v(\d+)"')
# In a skeleton where every scalar is "v", this finds a missing separator or a missing value.
_UNREPAIRABLE = re.compile(r"[v\]}][v\[{]|[:,\[{][:,]|:[\]}]|[\]}]:")


class UnreadableJSON(json.JSONDecodeError):
    """Its message is written for the model, and quotes none of the text."""

    def __init__(self, kind: str, doc: str, pos: int = 0, detail: str = "") -> None:
        super().__init__(_MESSAGES[kind].format(detail), doc, pos)
        self.args = (self.msg,)
        self.kind, self.detail = kind, detail

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self.doc, self.pos, self.detail)


class Parsed(NamedTuple):
    value: Any
    repairs: tuple[str, ...] = ()


def read_json(text: str, schema: Any = None) -> Parsed:
    """`schema` says where a string stands for an array or object. Raises UnreadableJSON."""
    value, repairs = _read(text.removeprefix("\ufeff"))
    unwrapped: list[str] = []
    if isinstance(value, str) or schema is not None:
        anything = {"type": ["array", "object"]}
        value = _unwrap(value, schema or anything, schema, unwrapped, 0)
    return Parsed(value, tuple(dict.fromkeys((*repairs, *unwrapped))))


def _read(text: str) -> Parsed:
    if (value := from_json(text)) is not NOT_JSON:
        return Parsed(value)
    if not text.strip():
        raise UnreadableJSON("empty", text)
    if len(text) > MAX_REPAIRED_CHARS:
        raise UnreadableJSON("too_long", text)
    start = 0
    wrapping: tuple[str, ...] = ()
    if thinking := _THINKING.match(text):
        if (start := text.find(f"</{thinking[1]}>")) < 0:
            raise UnreadableJSON("cut_off", text, len(text))
        start, wrapping = start + len(thinking[1]) + 3, ("thinking",)
    rest = text[start:].strip()
    if (fenced := _FENCED.fullmatch(rest)) and (value := from_json(fenced[1])) is not NOT_JSON:
        return Parsed(value, (*wrapping, "code_fence"))
    if rest.startswith('"') and (first := _TOKEN.match(rest)) and first["unclosed"]:
        raise UnreadableJSON("cut_off", text, len(text))

    begin, end = _choose(text, list(_spans(text, start)))
    before, after = text[start:begin], text[end:].strip()
    if _is_fragment(before, after):
        raise UnreadableJSON("not_json", text, end, " (its brackets do not match)")
    if fence := _FENCE_BEFORE.search(before[-40:]):
        wrapping += ("code_fence",)
        before, after = before[: -len(fence[0])], after.removeprefix("```")
    if before.strip() or after.strip():
        wrapping += ("prose",)
    value, repairs = _repair(text, begin, end)
    return Parsed(value, (*wrapping, *repairs))


def _is_fragment(before: str, after: str) -> bool:
    """Whether the text around a value is the rest of a larger, broken one."""
    return bool(
        before.count("{") + before.count("[") > before.count("}") + before.count("]")
        or re.search(r'"\s*:\s*\Z', before[-40:])
        or re.match(r""",?\s*(?:[\]}]|"[^"\n]*"\s*:)""", after)
    )


def _spans(text: str, at: int) -> Iterator[tuple[int, int]]:
    """Where each outermost array or object begins and ends."""
    while opening := _OPENING.search(text, at):
        depth, shape = 0, []
        for token in _TOKEN.finditer(text, opening.start()):
            if token["unclosed"]:
                break
            if not token["comment"]:
                shape.append(token["mark"] or "v")
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if not depth:
                at = token.end()
                yield opening.start(), at
                break
        if depth:
            # A closing fence or an earlier syntax error shows that the text was not just cut off.
            if text.rstrip().endswith("\n```") or _UNREPAIRABLE.search("".join(shape)):
                raise UnreadableJSON("not_json", text, len(text), " (a bracket or quote is open)")
            raise UnreadableJSON("cut_off", text, len(text))


def _choose(text: str, spans: list[tuple[int, int]]) -> tuple[int, int]:
    def is_citation(begin: int, end: int) -> bool:
        ahead = text[max(begin - 40, 0) : begin].rstrip(" ")
        introduced = not ahead or ahead.endswith((":", "\n", ">", "```", "json"))
        return _CITATION.fullmatch(text, begin, end) is not None and not introduced

    spans = [span for span in spans if not is_citation(*span)]
    if not spans:
        raise UnreadableJSON("not_json", text)
    if len({"".join(text[begin:end].split("\n")) for begin, end in spans}) > 1:
        raise UnreadableJSON("ambiguous", text, spans[1][0])
    return spans[0]


def _repair(text: str, begin: int, end: int) -> Parsed:
    try:
        return Parsed(json.loads(text[begin:end]))
    except (ValueError, RecursionError) as error:
        at = begin + getattr(error, "pos", 0)
    line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    refusal = UnreadableJSON("not_json", text, at, f" (see line {line}, column {column})")

    repairs: list[str] = []
    tokens = list(_TOKEN.finditer(text, begin, end))
    if any(token["comment"] for token in tokens):
        repairs.append("comment")
        tokens = [token for token in tokens if not token["comment"]]
    shape = "".join(token["mark"] or "v" for token in tokens)
    if _UNREPAIRABLE.search(shape):
        raise refusal
    if ",]" in shape or ",}" in shape:
        repairs.append("trailing_comma")
    scalars: list[str] = []
    skeleton = []
    for index, token in enumerate(tokens):
        if token["mark"]:
            skeleton.append(token["mark"])
        elif (scalar := _scalar(token[0], shape[index + 1] == ":", repairs)) is None:
            raise refusal
        else:
            skeleton.append(f'"v{len(scalars)}"')
            scalars.append(scalar)

    from json_repair import repair_json

    try:
        repaired = str(repair_json("".join(skeleton)))
    except (ValueError, RecursionError):
        raise refusal from None
    # Accept the repair only if it changed nothing but commas.
    if re.sub(r"[\s,]", "", repaired) != "".join(skeleton).replace(",", ""):
        raise refusal
    value = from_json(_PLACEHOLDER.sub(lambda found: scalars[int(found[1])], repaired))
    if value is NOT_JSON:
        raise refusal
    return Parsed(value, tuple(repairs))


def _scalar(token: str, is_key: bool, repairs: list[str]) -> str | None:
    """The token as JSON, or None where that would be a guess."""
    if token[0] in "\"'":
        if token[0] == "'":
            repairs.append("single_quotes")
            swaps = {'"': '\\"', "\\'": "'"}
            token = f'"{_IN_SINGLE_QUOTES.sub(lambda m: swaps.get(m[0], m[0]), token[1:-1])}"'
        if from_json(token) is not NOT_JSON:
            return token
        repairs.append("control_character")
        try:
            return json.dumps(json.loads(token, strict=False))
        except ValueError:
            return None
    if is_key:
        repairs.append("unquoted_key")
        return json.dumps(token) if re.fullmatch(r"\w+", token) else None
    if token in _PYTHON:
        repairs.append("python_literal")
        return _PYTHON[token]
    return token if _NUMBER.fullmatch(token) else None


def _unwrap(value: Any, schema: Any, root: Any, repairs: list[str], depth: int) -> Any:
    """Decode each string that stands where the schema takes no string."""
    if depth > MAX_DEPTH or not isinstance(value, str | list | dict):
        return value
    choices = list(alternatives(schema, root))
    types = [declared_types(choice) for choice in choices]
    if isinstance(value, str):
        wanted = {"[": "array", "{": "object"}.get(value.lstrip()[:1])
        if not any(wanted in each for each in types):
            return value
        if not all(types) or any("string" in each for each in types):
            return value
        if root is None and from_json(value) is NOT_JSON:
            return value  # Without a schema, this is an ordinary string.
        value, inner_repairs = _read(value)
        repairs += ["json_in_string", *inner_repairs]
    wanted = "array" if isinstance(value, list) else "object"
    fitting = [
        each for each, names in zip(choices, types, strict=True) if wanted in (names or [wanted])
    ]
    if len(fitting) != 1:
        return value
    if isinstance(value, list):
        return [_unwrap(item, fitting[0].get("items"), root, repairs, depth + 1) for item in value]
    fields = fitting[0].get("properties") or {}
    return {
        name: _unwrap(item, fields.get(name), root, repairs, depth + 1)
        for name, item in value.items()
    }

import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from otel_agent import parse_json
from otel_agent.diagnosis.repairs import MAX_REPAIRED_CHARS, read_json

texts = st.text("ab \"'\\\n{}[]:,`#/*é中", max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3)
)
objects = st.dictionaries(texts, values, min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("text", "value", "repairs"),
    [
        ('{"a": 1}', {"a": 1}, ()),
        ('\ufeff\r\n{"a": 1}\r\n', {"a": 1}, ()),
        ('"just text"', "just text", ()),
        ('```JSON\r\n{"a": 1}\r\n```', {"a": 1}, ("code_fence",)),
        ("```\n42\n```", 42, ("code_fence",)),
        ('```json{"a": 1}```', {"a": 1}, ("code_fence",)),
        ('Here\'s the {answer} [1]: {"a": 1} Enjoy [2, 3]!', {"a": 1}, ("prose",)),
        ("The ids are: [1, 2]", [1, 2], ("prose",)),
        ('好的。\n{"名": "值"}', {"名": "值"}, ("prose",)),
        ('<think>Maybe {"a": 0}</think>\n{"a": 1}', {"a": 1}, ("thinking",)),
        ('{"a": [1, 2,],}', {"a": [1, 2]}, ("trailing_comma",)),
        ('{"a": 1 // one\n}', {"a": 1}, ("comment",)),
        ("{'a': True}", {"a": True}, ("single_quotes", "python_literal")),
        ("{a: null}", {"a": None}, ("unquoted_key",)),
        ('{"a": "x\ny\n"}', {"a": "x\ny\n"}, ("control_character",)),
        ('"[1, 2]"', [1, 2], ("json_in_string",)),
        ('{"a": "[1]"}', {"a": "[1]"}, ()),
    ],
)
def test_what_can_mean_one_thing_is_accepted(text, value, repairs):
    assert read_json(text) == (value, repairs)
    assert parse_json(text.encode()) == value


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"a": [1, 2', "cut off"),
        ('```json\n[{"a": 1}, {"a": "SECRET', "cut off"),
        ('{"a": 1} and then {"b":', "cut off"),
        ('"SECRET', "cut off"),
        ('<think>Say {"a": 1}', "cut off"),
        ('```json\n{"a": 1\n```', "bracket or quote is open"),
        ('{"a": 1} or {"a": 2}', "more than one"),
        ("", "empty"),
        (None, "empty"),
        ("I cannot say SECRET.", "not valid JSON"),
        ("See the source [1].", "not valid JSON"),
        ('{"a": }', "line 1, column 7"),
        ('{"a": SECRET}', "not valid JSON"),
        ("[1, 2, ...]", "not valid JSON"),
        ("[1 000]", "not valid JSON"),
        ("[1,, 2]", "not valid JSON"),
        ('{"a": 1,000}', "not valid JSON"),
        ('{"a", "b"}', "not valid JSON"),
        ('{"a": "say "hi" now"}', "not valid JSON"),
        ('{"a": "5" tall"}', "not valid JSON"),
        ('{"a": [1}]', "not valid JSON"),
        ('{"a": {"b": 1}}, "c": 2}', "brackets do not match"),
        ('"a": {"b": 1}', "brackets do not match"),
        ('{first name: "x", "rest": {"b": 1}, "c": 2}', "not valid JSON"),
        ('[apple, {"b": 1}, pear]', "not valid JSON"),
        pytest.param("[" * 50_000 + "]" * 50_000, "not valid JSON", id="deep"),
        pytest.param("x" * (MAX_REPAIRED_CHARS + 1), "too long", id="long"),
    ],
)
def test_what_would_be_a_guess_is_refused_in_words_for_the_model(text, said):
    with pytest.raises(json.JSONDecodeError, match=said) as caught:
        parse_json(text)
    assert "SECRET" not in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@given(objects)
def test_a_repair_never_changes_a_value(value):
    text = json.dumps(value, ensure_ascii=False)
    for slip in (f"{text[:-1]},}}", repr(value), f"Sure:\n```json\n{text}\n```\nMore?"):
        assert parse_json(slip) == value


@given(objects, st.data())
def test_no_beginning_of_an_object_is_accepted(value, data):
    text = json.dumps(value)
    with pytest.raises(json.JSONDecodeError, match="cut off"):
        parse_json("Here: " + text[: data.draw(st.integers(1, len(text) - 1))])


@given(st.text("{}[]\"':,\\/* \n1a`", max_size=24))
def test_any_text_gives_a_value_or_a_decode_error(text):
    try:
        value = parse_json(text)
    except json.JSONDecodeError as error:
        assert str(error).startswith("Your ")
    else:
        assert json.loads(json.dumps(value)) == value


class Step(BaseModel):
    cells: list[int] | None = None


class Plan(BaseModel):
    note: str
    either: str | list[int]
    steps: list[Step]


def test_a_schema_says_which_strings_hold_json():
    sent = {"note": "[1]", "either": "[1]", "steps": json.dumps([{"cells": "[1]"}])}
    wanted = {**sent, "steps": [{"cells": [1]}]}
    assert parse_json(json.dumps(sent), Plan) == wanted
    assert parse_json(json.dumps(sent), Plan.model_json_schema()) == wanted
    assert parse_json('"[1]"', {"type": "string"}) == "[1]"


def test_an_array_that_is_cut_off_inside_its_string_is_refused():
    with pytest.raises(json.JSONDecodeError, match="cut off"):
        parse_json(json.dumps({"steps": '[{"cells": [1'}), Plan)

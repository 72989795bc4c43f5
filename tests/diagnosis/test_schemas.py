import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agent.diagnosis.schemas import schema_problem

jsonschema = pytest.importorskip("jsonschema")

names = st.sampled_from("abc")
types = st.sampled_from(["string", "integer", "number", "boolean", "array", "object", "null"])
values = st.recursive(
    st.sampled_from([None, True, 2, 2.0, 2.5, "a", "[]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner),
    max_leaves=5,
)
schemas = st.recursive(
    st.fixed_dictionaries({"type": types | st.lists(types, min_size=1, max_size=2, unique=True)})
    | st.just({"enum": ["a", None]}),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(names, inner),
            "required": st.lists(names, unique=True),
            "additionalProperties": st.booleans() | inner,
            "items": inner,
            "anyOf": st.lists(inner, min_size=1, max_size=2),
            "allOf": st.lists(inner, min_size=1, max_size=2),
        },
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(values, schemas)
def test_it_agrees_with_jsonschema(value, schema):
    valid = jsonschema.Draft202012Validator(schema).is_valid(value)
    assert (schema_problem(value, schema) is None) == valid


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        (None, {"type": "STRING", "nullable": True}),
        (2, {"type": "INTEGER", "enum": ["1", "2"]}),
        (1, {"type": "any"}),
        (1, {"$ref": "#"}),
        (1, {"$ref": "#/nowhere"}),
        (1, {"anyOf": [{"$ref": "#"}] * 9}),
        ({"a": 1}, {"properties": [], "required": True}),
    ],
)
def test_dialects_and_broken_schemas_pass(value, schema):
    assert schema_problem(value, schema) is None

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.engine import SchemaError, parse_schema

SCHEMAS = [
    "ns::f.out(Tensor self, int[2] size=[1,2], *, Scalar alpha=-1e-05, Tensor(a!) out) -> Tensor(a!)",
    'split(Tensor(a -> *) self, Tensor?[] indices, str mode="a, b)", SymInt[]? n=None) -> Tensor(a)[]',
    "f() -> (Tensor values, Tensor indices)",
    "f(Tensor(a!)[] xs) -> ()",
    "f(Dict(str, Tensor) table, (int, float)[] pairs, int[](a!) xs) -> ((int, int))",
    "f(Tensor x, ...) -> ...",
]


@pytest.mark.parametrize("text", SCHEMAS)
def test_a_schema_prints_back(text):
    assert str(parse_schema(text)) == text


def test_the_parts_are_available():
    schema = parse_schema(SCHEMAS[0])
    assert (schema.name, schema.overload) == ("ns::f", "out")
    assert [argument.keyword_only for argument in schema.arguments] == [False, False, True, True]
    assert (schema.arguments[1].type.size, schema.arguments[2].default) == (2, "-1e-05")


def test_every_native_function_prints_back():
    if not (spec := find_spec("torchgen")):
        pytest.skip("native_functions.yaml comes with PyTorch")
    listing = Path(spec.origin).parent / "packaged/ATen/native/native_functions.yaml"
    texts = re.findall(r"^- func: (.*?)\s*$", listing.read_text(encoding="utf-8"), re.MULTILINE)
    assert len(texts) > 2000
    assert [str(parse_schema(text)) for text in texts] == texts


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("f(Tensr x) -> Tensor", "column 3.*did you mean `Tensor`"),
        ("f(Tensor x)", "expected `->`"),
        ("f(Tensor) -> Tensor", "an argument name"),
        ("f(Tensor x, int x) -> Tensor", "two arguments"),
        ("f(Tensor x) -> Tensor y z", "unexpected text"),
        ("f(" + "(" * 5000, "nest more than"),
        ("f(int" + "[]" * 5000 + " x) -> ()", "nest more than"),
    ],
)
def test_errors_name_the_cause(text, problem):
    with pytest.raises(SchemaError, match=problem):
        parse_schema(text)


@st.composite
def damaged_schemas(draw):
    text = list(draw(st.sampled_from(SCHEMAS)))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.sampled_from(range(len(text))))
        text[at : at + draw(st.integers(0, 2))] = draw(
            st.sampled_from(["", *"()[],*?!=.'\" é0", "->", "int"])
        )
    return "".join(text)


@settings(max_examples=1000)
@given(damaged_schemas())
def test_damaged_text_parses_consistently_or_is_refused(text):
    try:
        schema = parse_schema(text)
    except SchemaError:
        return
    assert parse_schema(str(schema)) == schema

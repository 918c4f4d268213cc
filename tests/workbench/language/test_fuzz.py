"""Seeded nonsense must end in a result or a clear refusal, and never in a fault."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, PROPERTIES
from opscope.workbench.language import ProgramError, parse, run_program
from opscope.workbench.render.errors import render_error
from opscope.workbench.render.results import render_result
from opscope.workbench.report import CaseReport

ROUNDS = int(os.environ.get("OPSCOPE_FUZZ_ROUNDS", "800"))
ATOMS = (
    "a", "a", "a", "b", "b", "n", "s", "ones(0, 3)", "0", "1", "-1", "2", "3", "-5", "2**62", "2**70", "0.5",
    "1e308", "nan", "2j", "True", "None", "...", "'N'", "'cpu'", "''", "()", "(2, 3)", "[1, 0]", "(a, b)",
    "[[1], 2]", "('N', None)", "int32", "half", "float", "channels_last", "torch", "ones", "slice(1)",
)  # fmt: skip
KEYWORDS = (
    "dim",
    "out",
    "dtype",
    "names",
    "alpha",
    "keepdim",
    "device",
    "memory_format",
    "requires_grad",
    "N",
)
BUILTINS = (
    "float",
    "int",
    "len",
    "range",
    "list",
    "print",
    "device",
    "Size",
    "finfo",
    "load",
    "Tensor",
    "math.log",
)
SETUP = parse(
    "a = ones(2, 3); b = ones(3, 2, dtype=long).t(); n = ones(2, 3, names=('N', 'C'))\n"
    "s = ones((), requires_grad=True)"
)  # fmt: skip


atoms, tensors = st.sampled_from(ATOMS), st.sampled_from("abns")
operators = st.sampled_from(("+", "*", "**", "%", "//", "<<", "@", "&"))
functions = st.sampled_from(sorted(name for name in FUNCTIONS if name.isidentifier()))
keywords = st.builds("{}={}".format, st.sampled_from(KEYWORDS), atoms)
arguments = st.builds(
    lambda plain, named: ", ".join(plain + named), st.lists(atoms, max_size=3), st.lists(keywords, max_size=1)
)
method_calls = st.builds("{}.{}({})".format, tensors, st.sampled_from(sorted(METHODS)), arguments)
statements = st.one_of(
    st.builds("{}({})".format, functions | st.sampled_from(BUILTINS), arguments),
    st.builds("{}({}, {})".format, functions, tensors, arguments),
    st.builds("({}) {} ({})".format, atoms, operators, atoms),
    st.builds("x = {}; x {}= {}".format, atoms, operators, atoms),
    st.builds("({})[{}:{}, {}]".format, atoms, atoms, atoms, atoms),
    st.builds("{}[{}] = {}".format, tensors, atoms, atoms),
    st.builds("{}.{} = {}".format, tensors, st.sampled_from(sorted(PROPERTIES)), atoms),
)
JUNK = (*"()[],:;.=*\n\t\r\f '\"#\\é“\0\u2028", ">>> ", "... ", "del ", "with ", "")


@st.composite
def damaged_texts(draw):
    text = f"x = {draw(method_calls)}\n{draw(statements)}"
    for junk in draw(st.lists(st.sampled_from(JUNK), min_size=1, max_size=3)):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + junk + text[at + draw(st.integers(0, 2)) :]
    return text


@pytest.mark.parametrize(
    "texts", [method_calls, statements, damaged_texts()], ids=["methods", "others", "text"]
)
@settings(max_examples=ROUNDS)
@given(data=st.data())
def test_nonsense_is_no_fault(texts, data):
    try:
        run = run_program(parse(data.draw(texts)), plan_only=True, setup=SETUP, brief=True)
    except ProgramError as error:
        render_error(error)
        return
    json.dumps(CaseReport.of(run).to_json(), allow_nan=False)
    shown = render_error(run.error) if run.error else render_result(run)
    assert not run.error or run.error.kind != "internal", shown.plain

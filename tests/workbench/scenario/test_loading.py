import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.engine import OpError
from opscope.engine.core import dtypes
from opscope.workbench.render.errors import render_error
from opscope.workbench.scenario import MalformedScenarios, Options, load_scenario, load_scenarios, replay_case
from opscope.workbench.scenario.document import Document
from opscope.workbench.scenario.schema import SCHEMA_PATH
from opscope.workbench.scenario.selecting import select

TRICKY = '''
title = "a \\" # [[case]]"  # [[case]]
setup = \'\'\'
x = ones(2)  # "a" = 'b'
\'\'\'
params.n = [2, 3]

[[ case ]]
"name" = 'first'
run = """x + \\
   ones({n}) # "" """
expect . plan = { shape = [ 2, # two
  ], operands = [{ role = "write" }, {}] }
variants.3.xfail = true

[[case]]
run = "x"
[case.expect]
values = [1, 1.0]
[[case.expect.results]]
shape = [2]
'''


def errors_of(path):
    with pytest.raises(MalformedScenarios) as caught:
        load_scenario(path)
    return str(caught.value).split("\n")


def test_every_error_of_a_file_is_reported_at_its_place(scenario):
    path = scenario("""
        format = 2
        [[case]]
        rnu = "1"
        shape = [2]
        expect.dtype = "flaot32"
        expect.plan.operands = [{ role = "read" }, { stride = [4] }]
        [[case]]
        run = "1"
        expect.strides = [1, "x"]
        timeout = nan
        [[case]]
        name = "a"
        [[case]]
        run = "1"
        expect = { error = "shape", values = [1] }
    """)
    assert errors_of(path) == [
        "s.toml:1:10: `format` cannot be 2; it can be 1",
        "s.toml:3:1: unknown key `rnu`; did you mean `run`?",
        "s.toml:4:1: unknown key `shape`; did you mean `expect.shape`?",
        "s.toml:5:16: `expect.dtype` cannot be 'flaot32'; did you mean `float32`?",
        "s.toml:6:46: unknown key `stride`; did you mean `strides`?",
        "s.toml:9:22: `expect.strides[1]` must be a whole number, not text in quotes",
        "s.toml:10:11: `timeout` must be finite and above 0",
        "s.toml:11:1: this case has no `run`",
        "s.toml:15:29: a case that expects an error has no `values` to check",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[case]]\nrun = “1”", "s.toml:2:7: not valid TOML: “ is a curly quote"),
        ('[[case]]\nrun = "1"\nexpect.names = [None]', "s.toml:3:17: not valid TOML: TOML has no null"),
        ('[[case]]\nrun =\u00a0"1"', "s.toml:2:6: not valid TOML: this is an invisible no-break space"),
        ('```toml\n[[case]]\nrun = "1"\n```', "leave out the quotes or the fence"),
        ('[case]\nrun = "1"', "double brackets"),
        ('[[case]]\nrun = "1"\nsetup = "2"', "at the top of the file"),
        ('[[case]]\nname = "a"\nrun = "1"\n' * 2, "s.toml:5:1: an earlier case is named `a`"),
        ('[[case]]\nrun = "1"\nkernel = "k.py:f"', "needs `like`"),
        ('[[case]]\nrun = "1"\nvariants.007.skip = 1', "s.toml:3:21: `variants.007.skip` must be text"),
        ('[[case]]\nrun = "1"\nparams.2n = [1]', "s.toml:3:1: `2n` must be a name"),
        ('[[case]]\nrun = " "', "`run` may not be empty"),
        ('[[case]]\nrun = "1"\nexpect.value = 1979-05-27', "not a date or time"),
        ('[[case]]\nrun = "1"\nexpect.atol = inf', "must be finite and at least 0"),
        ('seed = 9223372036854775808\n[[case]]\nrun = "1"', "does not fit in 64 bits"),
        ('[[case]]\nrun = "1"\nparams.n = []', "may not be empty"),
        ('[[case]]\nrun = "1"\nparams.n = [1, "1"]', "same label"),
        ('[[case]]\nrun = "1"\nparams.n = ["ab"]\nvariants.abc.skip = true', "did you mean `ab`"),
        ('[[case]]\nrun = "1"\nparams.size = [1]\nexpect.shape = ["{sise}"]', "did you mean `size`"),
        ('[[case]]\nrun = "1"\nparams.n = ["x"]\nexpect.shape = ["{n}"]', "must be a whole number"),
        ('[[case]]\nrun = "1"\n' + "".join(f"params.p{k} = [1, 2]\n" for k in range(99)), "200,000 cases"),
        ("a = " + "[" * 5000, "nested"),
        ("a = " + "[" * 100 + "]" * 100, "nested"),
        ("a." * 100_000 + "a = 1", "nested"),
        ("a = {" + "a." * 100_000 + "a = 1}", "nested"),
        ("a = " + "9" * 5000, "digits"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_malformed_file_is_refused(scenario, text, words):
    (message,) = errors_of(scenario(text))
    assert words in message


def test_parameters_multiply_and_fill(scenario):
    path = scenario("""
        params.dtype = ["half", "long"]
        setup = "a = ones({size}, dtype={dtype})"
        [[case]]
        name = "add"
        params.size = [[2, 3]]
        params.layout = { plain = "", transposed = ".t()" }
        run = "a{layout}"
        expect = { dtype = "{dtype}", shape = "{size}" }
        variants.long-2x3-transposed.expect.shape = [3, 2]
    """)
    *others, last = load_scenario(path).cases
    assert [case.name for case in others] == [
        "add[half-2x3-plain]",
        "add[half-2x3-transposed]",
        "add[long-2x3-plain]",
    ]
    assert (others[0].expect, last.expect) == (
        {"dtype": "half", "shape": [2, 3]},
        {"dtype": "long", "shape": [3, 2]},
    )
    assert last.program().source.text == "a = ones([2, 3], dtype=long)\na.t()"


def leaves(data, key=()):
    if isinstance(data, dict | list) and "values" not in key:
        for part, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, (*key, part))
    else:
        yield key, data


@pytest.mark.parametrize(
    "text",
    [
        TRICKY,
        '"é😀" = "😀" # é\n[a."b.\\u00e9"]\nc = [ # one\n  1, # two\n  [2.5e-3, "é"],\n]',
        'a = """x\\  \n  y"""\nb = 1\n[[c]]\nd = """"x""""\n[[c]]\n1.2 = true\n[[c.e]]\nf = 1979-05-27',
    ],
)
def test_every_value_is_found_in_its_place(text):
    document, expected = Document(Path("s.toml"), text), dict(leaves(tomllib.loads(text)))
    found = {key: tomllib.loads(f"v = {document.span(key, of_value=True).text}")["v"] for key in expected}
    assert found == expected


@pytest.mark.parametrize(
    "run",
    ["'{n} + oops'", '"\\"\\u00e9\\"\\n{n}+{n}; oops"', "'''\n  {n}\n  oops\n'''", '"""\n1 + \\\n   oops"""'],
)
def test_a_programs_error_is_placed_in_the_file(scenario, run):
    (case,) = load_scenario(scenario(f"[[case]]\nparams.n = [123456]\nrun = {run}")).cases
    span = replay_case(case).report.error.span
    assert (span.source.origin, span.text) == ("s.toml", "oops")


def test_folders_hold_scenarios_and_other_files(scenario):
    for name in ("b.toml", "sub/ä.toml", "pyproject.toml", ".hidden/c.toml"):
        scenario('[[case]]\nrun = "1"', name)
    assert [str(found.path) for found in load_scenarios([Path(), Path("b.toml")])] == ["b.toml", "sub/ä.toml"]


def test_no_scenario_in_a_folder_is_passed_over(scenario):
    for name in ("cases/UP.TOML", "cases/Cargo.TOML", "elsewhere/b.toml"):
        scenario('[[case]]\nrun = "1"', name)
    Path("cases/linked").symlink_to("../elsewhere")
    Path("cases/loop").symlink_to(".")
    assert [str(found.path) for found in load_scenarios([Path("cases")])] == [
        "cases/UP.TOML",
        "cases/linked/b.toml",
    ]
    Path("cases/broken.toml").symlink_to("gone.toml")
    with pytest.raises(MalformedScenarios, match="cannot read cases/broken"):
        load_scenarios([Path("cases")])


def test_selection(scenario):
    scenario(
        '[[case]]\nname = "Add"\nparams.n = [1, 2]\nrun = "1"\n[[case]]\nname = "mul and div"\nrun = "1"'
    )

    def names(*targets, **options):
        return [case.name for case in select(targets or ["s.toml"], **options)]

    assert names("s.toml::Add") == names(keywords="add") == ["Add[1]", "Add[2]"]
    assert names("s.toml::Add[2]", "s.toml::Add[2]") == names(keywords="add and not 1") == ["Add[2]"]
    assert names(keywords="mul and div") == ["mul and div"]
    assert names(keywords="1 or mul") == names(shard="1/2") == ["Add[1]", "mul and div"]
    for options in ({"keywords": "sub"}, {"shard": "0/2"}, {"shard": "3/2"}):
        with pytest.raises(OpError):
            names(**options)


def test_the_schema_knows_the_engines_dtypes():
    listed = json.loads(SCHEMA_PATH.read_text())["definitions"]["dtype"]["anyOf"][0]["enum"]
    assert set(listed) == set(dtypes.BY_NAME)


KEYS = """params params.m variants variants.2 variants."".skip expect expect.values expect.plan skip name
title seed case speed against expect.results expect.names expect.value"""
VALUES = ("1", '"{n}"', "[]", "{}", "[[1], 2]", "true", "1979-05-27", "[{}]", '["{n}"]', "nan", "{ a = 1 }")


@st.composite
def damaged_files(draw):
    lines = TRICKY.split("\n")
    at = draw(st.integers(0, len(lines) - 1))
    cut = draw(st.integers(0, len(lines[at])))
    added = f"{draw(st.sampled_from(KEYS.split()))} = {draw(st.sampled_from(VALUES))}"
    lines[at] = draw(
        st.sampled_from([added, f"{added}\n{lines[at]}", lines[at][:cut] + lines[at][cut + 1 :]])
    )
    return "\n".join(lines)


def test_damaged_files_end_in_clear_errors(scenario):
    loaded = []

    @settings(max_examples=400)
    @given(damaged_files())
    def check(text):
        try:
            cases = load_scenario(scenario(text)).cases
        except MalformedScenarios as malformed:
            assert all(render_error(error).plain for error in malformed.errors)
            return
        loaded.extend(cases)
        for case in cases:
            error = replay_case(case, Options()).to_json()["error"]
            assert not error or error["kind"] != "internal"

    check()
    assert len(loaded) > 50

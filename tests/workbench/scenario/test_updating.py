import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opscope.engine import OpError
from opscope.workbench.scenario import Options, load_scenario, replay_case
from opscope.workbench.scenario.appending import append_case
from opscope.workbench.scenario.editing import assignment
from opscope.workbench.scenario.updating import cautions, update_files


def observe(path, **options):
    return [replay_case(case, Options(updating=True, **options)) for case in load_scenario(path).cases]


def updated(path, **options):
    """Update a file, check that it then passes and is settled, and return its cases."""
    assert update_files(observe(path, **options))
    again = observe(path, **options)
    assert [outcome.problems for outcome in again if outcome.is_bad] == []
    assert update_files(again) == []
    return tomllib.loads(path.read_text(encoding="utf-8"))["case"]


def test_only_what_is_wrong_or_missing_changes(scenario):
    path = scenario("""
        [[case]]
          name = "[/] <&>"   # odd
          expect.shape = [9]   # stale
          expect.values = [[0.5000001], [1]]
          run = "tensor([[0.5, 1]]).t()"

        # about the next
        [[case]]
        run = "ones(2).shape"
        expect.shape = [2]  # was so
        expect.dtype = "float32"
    """)
    updated(path)
    assert path.read_text().split("\n") == [
        "[[case]]",
        '  name = "[/] <&>"   # odd',
        "  expect.shape = [2, 1]   # stale",
        "  expect.values = [[0.5000001], [1]]",
        "  expect.strides = [1, 2]",
        '  expect.dtype = "float32"',
        '  run = "tensor([[0.5, 1]]).t()"',
        "",
        "# about the next",
        "[[case]]",
        "# was so",
        'run = "ones(2).shape"',
        "expect.value = [2]",
        "expect.plan.shape = [2]",
        "expect.plan.operands = [",
        '    { role = "write", dtype = "float32", strides = [4] },',
        "]",
        "",
    ]


@pytest.mark.parametrize(
    "text",
    [
        '[[case]]\nrun = "RUN"',
        '[[case]]\nrun = "RUN"\nexpect = { error = "shape", message = "x" }',
        '[[case]]\nrun = "RUN"\nexpect.plan = { shape = [9] }',
        '[[case]]\nrun = "RUN"\n[case.expect]\nerror = "shape"',
        '[[case]]\nrun = "RUN"\n[case.expect.plan]\nshape = [9]',
        '[[case]]\nrun = "RUN"\n[[case.expect.plan.operands]]\nrole = "read"\n[[case]]\nrun = "1"',
        '[[case]]\nrun = "RUN"\nexpect.value = 3',
        'case = [\n  { run = "RUN", expect.shape = [9] },  # one\n]',
    ],
)
def test_any_way_of_writing_a_case_is_updated(scenario, text):
    expect = updated(scenario(text.replace("RUN", "ones(2) + 0.1")))[0]["expect"]
    assert (expect["shape"], expect["values"], expect["plan"]["shape"]) == ([2], [1.1, 1.1], [2])
    assert [operand["strides"] for operand in expect["plan"]["operands"]] == [[4], [4], [0]]


def test_every_kind_of_result_survives_the_trip(scenario):
    programs = ["tensor([nan, -inf])", "tensor([1j])", "ones(2, 1, names=('é', None))", "ones(2), ones(1)"]
    programs += [
        "ones(2).shape",
        "ones(0)",
        "tensor([0.1], dtype=bfloat16)",
        "ones(300)",
        "False",
        "ones(1).names",
    ]
    cases = updated(scenario("".join(f'[[case]]\nrun = "{run}"\n' for run in programs)))
    assert all("expect" in case for case in cases)


def test_each_combination_gets_its_own_expectations(scenario):
    (case,) = updated(
        scenario('[[case]]\nparams.n = [1, 2.5]\nrun = "tensor([{n}])"\nexpect.dtype = "int64"')
    )
    assert case["expect"] == {"dtype": "int64"}
    assert "dtype" not in case["variants"]["1"]["expect"]
    assert case["variants"]["2.5"]["expect"]["dtype"] == "float32"


@pytest.mark.parametrize(
    "run",
    [
        "empty(2)",
        "empty(100000).sum().item()",
        "empty(3) > 5",
        "empty(3).isnan()",
        "empty(3) * 0",
        "empty(4, dtype=long).argmax()",
        "(empty(9) == 1).any()",
        "(empty(4) == 3).any().item()",
        "(empty(4) + 1).eq_(7)",
        "ones(2).new_empty(3).tolist()",
        "ones(1).resize_(3)",
        "x = empty(2); x[0] = 1; x",
        "empty_strided((2,), (2,)).fill_(1).as_strided((3,), (1,))",
    ],
)
def test_uninitialised_values_are_not_pinned(scenario, run):
    path = scenario(f'[[case]]\nrun = "{run}"')
    outcomes = observe(path)
    update_files(outcomes)
    assert not load_scenario(path).cases[0].expect.keys() & {"values", "value"}
    assert "uninitialised memory" in cautions(outcomes)[0]


def test_a_shape_that_follows_uninitialised_memory_is_not_pinned(scenario):
    assert update_files(observe(scenario('[[case]]\nrun = "ones(1 + int(empty(1) > 0))"'))) == []


def test_what_does_not_depend_on_uninitialised_memory_is_pinned(scenario):
    runs = ["empty(2).fill_(3)", "x = empty(2); x.zero_(); x._version", "ones(1).resize_(3)[:1]"]
    runs += ["x = empty(0); add(ones(2), 1, out=x)", "empty(2), ones(1)"]
    runs += ["x = empty(4); x[:2] = 1; x[:2] + empty(2).copy_(ones(2)) + empty(2).uniform_() * 0"]
    cases = [case["expect"] for case in updated(scenario("".join(f'[[case]]\nrun = "{r}"\n' for r in runs)))]
    assert [case.get("values", case.get("value")) for case in cases[:4]] == [[3, 3], 1, [1], [2, 2]]
    assert [result.get("values") for result in cases[4]["results"]] == [None, [1]]
    assert cases[5]["values"] == [2, 2]


@pytest.mark.parametrize(
    ("run", "keys", "words"),
    [
        ("ones(3).sum(dimm=0)", "", "looks like a typo"),
        ("add(ones(3))", "", "looks like a typo"),
        ("ones(3).sum(dimm=0)", "expect.error = 'shape'", "looks like a typo"),
        ("ones(3).summ()", "", "no rejection"),
        ("ones(2) + ones(3)", "expect.values = [2, 2]", "should run, but raises `shape`"),
        ("ones(2) + ones(3)", "expect.steps = ['add']", "should run, but raises `shape`"),
    ],
)
def test_a_typo_or_a_breakage_does_not_become_an_expected_error(scenario, run, keys, words):
    outcomes = observe(scenario(f'[[case]]\nrun = "{run}"\n{keys}'))
    assert update_files(outcomes) == []
    assert words in cautions(outcomes)[0]


@pytest.mark.parametrize(
    ("run", "keys", "error", "words"),
    [
        ("ones(2) + ones(3)", "", "shape", "now expects an error of the kind `shape`"),
        ("ones(2) + ones(3)", "expect.error = 'dtype'", "shape", "now expects an error of the kind `shape`"),
        ("ones(2)", "expect.error = 'dtype'", None, "expected an error, and now expects a result"),
    ],
)
def test_a_change_of_the_expected_error_comes_with_a_warning(scenario, run, keys, error, words):
    path = scenario(f'[[case]]\nrun = "{run}"\n{keys}')
    assert words in cautions(observe(path))[0]
    assert updated(path)[0]["expect"].get("error") == error
    assert cautions(observe(path)) == []


def test_planning_leaves_values_alone(scenario):
    (case,) = updated(scenario('[[case]]\nrun = "ones(1)"\nexpect.values = [7]'), plan_only=True)
    assert case["expect"]["values"] == [7]


def test_typos_skips_and_known_failures_are_not_pinned(scenario):
    marks = (
        'run = "onse(1)"',
        'run = "ones(1)"\nskip = true',
        'run = "ones(1)"\nxfail = true\nexpect.shape = [2]',
    )
    assert update_files(observe(scenario("".join(f"[[case]]\n{mark}\n" for mark in marks)))) == []


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_encoding_and_line_ends_stay(scenario, mark, encoding, newline):
    def saved(text):
        return (mark + text.replace("\n", newline)).encode(encoding)

    path, before = scenario(""), '[[case]]\nrun = "1" # é\n'
    path.write_bytes(saved(before))
    update_files(observe(path))
    assert path.read_bytes() == saved(before + "expect.value = 1\n")
    append_case(path, "b", "2")
    assert path.read_bytes() == saved(before + 'expect.value = 1\n\n[[case]]\nname = "b"\nrun = "2"\n')


@pytest.mark.parametrize(
    "expect",
    [
        "# one\nexpect.plan.shape = [1]  # two\n# three\n\nexpect.plan.common_dtype = 'int'",
        "[case.expect]  # one\n# two\nplan = { shape = [1] }  # three",
        "# one\n\n[case.expect.plan]\n[[case.expect.plan.operands]]  # two\nrole = 'read'  # three",
    ],
)
def test_the_comments_of_a_removed_key_stay(scenario, expect):
    path = scenario(f'[[case]]\nrun = "1"\n{expect}\n')
    assert updated(path)[0]["expect"] == {"value": 1}
    assert sorted(re.findall(r"# (\w+)", path.read_text())) == ["one", "three", "two"]


def test_the_comments_inside_a_rewritten_list_stay(scenario):
    rows = "[  # één\n  [1, 1],  # two\n  #three\n  [1, 2],\n  #\n  ## four\n]  # five"
    path = scenario(f'[[case]]\nrun = "ones(2, 2)"\nexpect.values = {rows}\nexpect.names = ["# no", ""]\n')
    assert updated(path)[0]["expect"]["values"] == [1, 1, 1, 1]
    assert re.findall(r"# (\w+)", path.read_text("utf-8")) == ["één", "two", "three", "four", "five"]


@given(st.text(), st.lists(st.floats(allow_nan=False), max_size=60) | st.text("a\n\r\"'\\é\x7f "))
def test_any_key_and_value_is_written_as_it_reads_back(name, value):
    assert tomllib.loads(assignment((name, "k"), value)) == {name: {"k": value}}


def test_an_edit_during_the_replay_is_not_lost(scenario):
    outcomes = observe(scenario('[[case]]\nrun = "1"'))
    path = scenario('[[case]]\nrun = "2"')
    with pytest.raises(OpError, match="edited during"):
        update_files(outcomes)
    assert path.read_text() == '[[case]]\nrun = "2"'


def test_the_diff_numbers_lines_through_the_whole_file(scenario):
    cases = ['run = "1"', 'run = "2"\nexpect.value = 2', 'run = "3"\nexpect.value = 0']
    (update,) = update_files(observe(scenario("\n".join(f"[[case]]\n{case}" for case in cases))))
    assert update.diff()[2:] == [
        *["@@ -1,2 +1,3 @@", " [[case]]", ' run = "1"', "+expect.value = 1"],
        *["@@ -6,3 +7,3 @@", " [[case]]", ' run = "3"', "-expect.value = 0", "+expect.value = 3"],
    ]

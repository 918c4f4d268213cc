"""From an example alone, faulty kernels get their causes and correct ones pass."""

import sys
from functools import cache
from pathlib import Path

import pytest

from opscope.engine.core.errors import OpError
from opscope.workbench.diagnose.accepting import accept_findings
from opscope.workbench.diagnose.checking import check_kernel
from opscope.workbench.diagnose.contract import Contract
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.report import Request
from opscope.workbench.language import parse, run_program

KERNELS = Path(__file__).parents[3] / "support" / "example_kernels.py"


@pytest.fixture(scope="module")
def check():
    with KernelProcess(preload_torch=False) as process:

        @cache
        def run(kernel, reference=None, example=None, probes=2000, **terms):
            reference = reference or kernel.partition("_")[0]
            names = (f"{KERNELS}:{name}" for name in (kernel, reference, example or f"{reference}_example"))
            kernel, reference, example = names
            request = Request(kernel, None, None, reference, example=example, contract=Contract(**terms))
            return check_kernel(request._replace(probes=probes, timeout=60), process=process)

        yield run


def said(report):
    return " ".join(note.text for note in report.notes)


def shapes(report, *names):
    return [report.coverage["shapes"][name] for name in names]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kernel", "title", "words"),
    [
        ("norm_unmasked", "missing-mask in x", "has size 3; at 4 the call passes"),
        ("norm_without_weight", "unexplained", "`result[0]`"),
        ("norm_with_flat_weight", "input-strides in weight", "as if it were contiguous"),
        ("norm_with_default_eps", "special-values in eps", "with 1e-05 the call passes"),
        ("norm_with_a_late_mean", "unexplained", "`result[1]`"),
        ("norm_centring_in_place", "writes-input in x", "is an input"),
        ("loss_without_the_last_class", "unexplained", "the result"),
        ("step_on_a_copy", "lost-write in weight", "never written"),
    ],
)
def test_a_fault_gets_its_cause_a_program_and_a_repro(check, kernel, title, words, monkeypatch):
    (finding,) = check(kernel, sizes=("n <= 200",)).findings  # large failures are slow
    assert finding.title == title and words in finding.evidence
    assert run_program(parse(finding.program), plan_only=True).error is None
    monkeypatch.setattr(sys, "argv", ["repro.py"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(AssertionError, match=", not "):
        exec(finding.repro, {})


@pytest.mark.parametrize(
    "kernel", ["norm_in_one_pass", "loss", "rope_by_half_tables", "gated", "segments_by_reduceat", "step"]
)
def test_a_correct_kernel_passes(check, kernel):
    report = check(kernel)
    assert (report.verdict, report.findings, report.unsupported) == ("passed", [], [])
    assert report.coverage["probes"]["compared"] > 25


def test_a_table_keeps_its_structure_and_its_dim_of_one(check):
    report = check("rope_by_half_tables")
    q, k = shapes(report, "q", "k")
    assert {(x["operand"], x["dim"]) for x in report.coverage["never_varied"]} == {("cos", -3), ("sin", -3)}
    assert all(shape[-1] % 2 == 0 for shape in q) and (2, 1, 5, 16) in k and (3, 2, 5, 16) in k


def test_equal_sizes_part_and_unequal_ones_keep_their_ratio(check):
    x, weight, bias = shapes(check("gated"), "x", "weight", "bias")
    assert {(3, 8), (8, 3)} <= set(x) and (8, 34) in weight and (17,) in bias


def test_offsets_and_a_width_follow_their_dims(check):
    report = check("segments_by_reduceat")
    assert report.coverage["never_varied"] == [] and (67, 4) in shapes(report, "x")[0]


def test_a_size_that_the_reference_reads_follows_its_dim(check):
    report = check("average_by_mean")
    assert report.verdict == "passed" and (6, 17) in shapes(report, "x")[0]


def test_indices_repeat_only_where_the_order_does_not_matter(check):
    assert check("tally_by_storing", probes=2).verdict == "failed"
    assert not check("tally_backwards", "tally_by_storing", "tally_example", probes=2).findings


def test_values_that_depend_on_each_other_are_left_alone(check):
    report = check("centred_by_a_saved_mean", example="saved_example")
    assert report.verdict == "passed" and "`x` always held the example's values" in said(report)
    assert len(report.coverage["never_varied"]) == 4


def test_to_agree_on_the_examples_values_alone_settles_nothing(check):
    report = check("ramp_by_its_end")
    assert report.verdict == "inconclusive" and "`x` always held the example's values" in said(report)


def test_a_full_mask_gets_padding_and_other_constants_a_note(check):
    assert check("masked_not_at_all", probes=2).verdict == "failed"
    report = check("masked")
    assert report.verdict == "passed" and "`counts` always held 2" in said(report)


def test_an_accepted_fault_that_would_hide_new_ones_settles_nothing(check, tmp_path):
    for kernel, verdict in (("norm_without_weight", "inconclusive"), ("norm_unmasked", "passed")):
        report = check(kernel, sizes=("n <= 200",))
        assert accept_findings(report, tmp_path / "known.toml").verdict == verdict


def test_what_fails_outside_the_contract_is_a_note(check):
    report = check("norm_hiding_nan")
    assert report.verdict == "passed" and "NaN in `x` (wrong values)" in said(report)
    assert [x.title for x in check("norm_hiding_nan", also=("nonfinite",)).findings] == [
        "special-values in x"
    ]


def test_an_output_may_be_an_input_only_if_the_contract_says_so(check):
    assert check("step_squaring_first").verdict == "passed"
    assert [x.title for x in check("step_squaring_first", also=("overlapping",)).findings] == [
        "overlap in out_"
    ]


def test_a_contract_narrows(check):
    assert check("norm_centring_in_place", may_write=("x",)).verdict == "passed"
    report = check("norm_unmasked", sizes=("n & (n - 1) == 0", "x.shape[0] <= 4"))
    assert report.verdict == "passed" and {(128,), (32,)} <= set(shapes(report, "weight")[0])


@pytest.mark.parametrize(
    ("terms", "count"),
    [({}, 1), ({"tf32": True}, 0), ({"rtol": 1e-3, "atol": 1e-3}, 0)],
)
def test_tolerances(check, terms, count):
    assert len(check("norm_in_half", probes=2, **terms).findings) == count


def test_a_tolerance_that_zeros_would_meet_settles_nothing(check):
    report = check("norm_without_weight", atol=1e3)
    assert report.verdict == "inconclusive" and "zeros would pass" in said(report)


def test_the_budget_is_a_count(check):
    report = check("norm", probes=5)
    assert (report.verdict, report.probes) == ("inconclusive", 5) and "raise --probes" in said(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"example": "no_tensors"}, "with a tensor among them"),
        ({"example": "failing"}, "raised KeyError: 'hidden_size' at example_kernels.py"),
        ({"example": "rope_example"}, "on the example, the reference raised TypeError"),
        ({"reference": "noisy", "example": "norm_example"}, "other results each time"),
        ({"may_write": ("wieght",)}, "did you mean `weight`"),
        ({"sizes": ("n % 7 == 0",)}, "the example itself breaks"),
        ({"sizes": ("m > 1",)}, "names `m`, but there are only n, x, weight, eps"),
        ({"sizes": ("n %% 2",)}, "takes a condition"),
        ({"also": ("emtpy",)}, "did you mean `empty`"),
    ],
)
def test_bad_usage(check, options, message):
    with pytest.raises(OpError, match=message):
        check("norm", **options)

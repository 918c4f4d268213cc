import pytest

from opscope.engine import OpError
from opscope.workbench.explain.comparison import Comparison
from opscope.workbench.explain.report import schedule_of
from opscope.workbench.explain.tensors import layout_name
from opscope.workbench.explain.values import values_of
from opscope.workbench.language import parse
from tests.support.explaining import EXAMPLE, explained, report_of

BACKWARD = "x = ones(4, 3, requires_grad=True); (x * 3).sum().backward()"


def stops(text):
    return [(stop.name, stop.outcome) for stop in report_of(text).stops]


def test_stops_are_the_stages_and_then_the_schedule():
    found = stops(EXAMPLE)
    assert (found[0], found[-2:]) == (
        ("populate_operands", "changed"),
        [("coalesce_dimensions", "changed"), ("schedule", "event")],
    )


def test_a_refusal_is_the_last_stop():
    assert stops("a = ones(3, 3); a += a.t()")[-1] == ("compute_mem_overlaps", "refused")
    assert stops("ones(2, 3) @ ones(2, 3)") == [("checks in matmul", "refused")]


def test_skipped_steps_and_events_are_stops():
    assert ("copy", "skipped") in stops("addmm(ones(2, 2), ones(2, 3), ones(3, 2), beta=0)")
    events = [
        name for name, outcome in stops("a = ones(4); b = a._lazy_clone(); b.neg_()") if outcome == "event"
    ]
    assert sorted(events) == ["copy on write", "schedule", "version"]


def test_a_view_says_that_it_computes_nothing():
    (stop,) = explained("ones(2, 3).t()").choose("t").selected.stops
    assert "a view of the same storage" in stop.summary


def test_calls_are_chosen_by_number_or_name():
    explanation = explained(BACKWARD)
    assert explanation.choose(2).selected.call.spelling == "mul"
    assert explanation.choose(-1).selected is explanation.calls[-1]
    backward = explanation.choose("mul").selected
    assert backward.call.is_backward
    assert backward.given[0].meta.strides == (0, 0)


@pytest.mark.parametrize(
    ("choice", "words"), [(0, "numbered 1 to"), (99, "numbered 1 to"), ("mull", "mean `mul`")]
)
def test_a_bad_choice_says_what_there_is(choice, words):
    with pytest.raises(OpError, match=words):
        explained(BACKWARD).choose(choice)


def test_a_program_that_breaks_off_selects_no_earlier_call():
    assert explained("a = ones(3); a + missing").selected is None


def test_a_schedule_names_operands_as_the_program_does():
    step = report_of("b = ones(512, 512).t(); 2 * ones(512, 512) + b").main
    assert "`b`" in str(schedule_of(step).facts)
    assert "input 1" not in str(schedule_of(step).facts)


@pytest.mark.parametrize(
    ("tensor", "name"),
    [
        ("ones(2, 3)", "contiguous"),
        ("ones(2, 3).t()", "transposed"),
        ("ones(2, 3, 4).transpose(0, 1)", "permuted"),
        ("ones(2, 4, 4, 3).permute(0, 3, 1, 2)", "channels_last"),
        ("ones(3).expand(2, 3)", "expanded"),
        ("ones(6)[::2]", "gapped"),
        ("ones(6).unfold(0, 3, 1)", "overlapping"),
        ("ones(0)", "empty"),
    ],
)
def test_layout_names(tensor, name):
    assert layout_name(report_of(f"-{tensor}").given[0].meta) == name


@pytest.mark.parametrize(
    ("left", "right", "first"),
    [
        ("a = ones(4, 4); a + a", "b = ones(4, 4); b * b", None),
        ("ones(4, 4) + ones(4, 4)", "ones(4, 4) + ones(4, 4).t()", "fast_set_up"),
        ("ones(4, 4) + ones(4)", "ones(4, 4) + ones(4, dtype=int32)", "compute_types"),
        ("ones(4, 4) + ones(4)", "ones(4, 4) + ones(4, 1)", "compute_strides"),
        ("ones(4, 4) + ones(4)", "ones(4, 4) + ones(3)", "compute_shape"),
        ("ones(4) + 1", "ones(4).add_(1)", "mark_outputs"),
        ("ones(4) + 1", "ones(4, 4) @ ones(4, 4)", "populate_operands"),
    ],
)
def test_the_first_difference_is_the_first_decision_that_differs(left, right, first):
    assert Comparison(report_of(left), report_of(right)).to_json() == {"first_difference": first}


def values(text, number):
    seen = values_of(parse(text), number, "cpu", lambda status: None)
    return [(tensor.label, tensor.is_result, tensor.array.tolist()) for tensor in seen.tensors], seen.error


def test_values_are_those_at_the_time_of_the_call():
    program = "a = tensor([1.0, 2.0]); a.neg_(); a.neg_()"
    assert values(program, 2) == ([("a", False, [1, 2]), ("a", True, [-1, -2])], None)


def test_values_of_a_backward_call():
    program = "x = ones(2, requires_grad=True); (x * 3).sum().backward()"
    tensors, _ = values(program, explained(program).choose("mul").selected.number)
    assert [array for _, _, array in tensors] == [[1, 1], [3, 3]]


def test_values_of_a_rejected_call_are_its_inputs():
    tensors, error = values("tensor([1.0, 2.0]) + tensor([1.0, 2.0, 3.0])", 3)
    assert (len(tensors), error.kind) == (2, "shape")


def test_an_update_of_a_slice_is_about_the_update_and_not_the_store_after_it():
    assert report_of("x = ones(4, 4); x[:, 1:] += 1").call.spelling == "add_"
    assert report_of("x = ones(4, 4); x.add_(1); x[1] = x[1]").call.spelling == "copy_"


def test_much_work_in_little_memory_is_heavy():
    assert explained("ones(1).expand(2**19, 2**19).sum()").is_heavy
    assert explained("x = ones(4096, 4096, dtype=int8); x @ x").is_heavy
    assert not explained("x = ones(1024, 1024); x @ x").is_heavy

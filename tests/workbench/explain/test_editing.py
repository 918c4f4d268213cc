import pytest

from opscope.engine import OpError
from opscope.workbench.explain import whatif
from opscope.workbench.explain.editing import change_operand
from tests.support.explaining import explained, report_of


def changed(text, label, call=None):
    explanation = explained(text) if call is None else explained(text).choose(call)
    return change_operand(explanation.program, explanation.selected.call, label, ".half()")


@pytest.mark.parametrize(
    ("text", "label", "expected"),
    [
        ("a = ones(2); a + 1", "a", "a = ones(2); a = a.half(); a + 1"),
        ("a = ones(2)\na += 1  # note", "a", "a = ones(2)\na = a.half()\na += 1  # note"),
        (">>> a = ones(2)\n>>> -a", "a", ">>> a = ones(2)\n>>> a = a.half()\n>>> -a"),
        (
            "a = ones(2)\nwith no_grad():\n    -a",
            "a",
            "a = ones(2)\nwith no_grad():\n    a = a.half()\n    -a",
        ),
        ("2 * ones(2)", "ones(2)", "2 * ones(2).half()"),
        ("ones(2) + ones(2)", "ones(2)#2", "ones(2) + ones(2).half()"),
        ("k = 2; k * ones(2)", "ones(2)", "k = 2; k * ones(2).half()"),
        ("torch.add(ones(2), other=zeros(2))", "zeros(2)", "torch.add(ones(2), other=zeros(2).half())"),
        ("torch.nn.functional.relu(ones(2))", "ones(2)", "torch.nn.functional.relu(ones(2).half())"),
        ("neg(ones(2), out=zeros(2))", "zeros(2)", "neg(ones(2), out=zeros(2).half())"),
        ("cat([ones(2), zeros(2)], 0)", "zeros(2)", "cat([ones(2), zeros(2).half()], 0)"),
        ("é = ones(2); exp(é * 2)", "é * 2", "é = ones(2); exp((é * 2).half())"),
        ("exp(ones(2)\n  * 2)", "ones(2) * 2", "exp((ones(2)\n  * 2).half())"),
        ("ones(2).add(zeros(2))", "ones(2)", "ones(2).half().add(zeros(2))"),
    ],
)
def test_the_operand_is_changed_and_nothing_else(text, label, expected):
    assert changed(text, label) == expected


def test_an_earlier_call_is_changed_in_its_own_statement():
    assert changed("a = ones(2); b = -a; b + a", "a", "neg") == "a = ones(2); a = a.half(); b = -a; b + a"


@pytest.mark.parametrize(
    ("text", "label", "words"),
    [
        ("ones(2) + 1", "out", "not a tensor that the program passes"),
        ("x = ones(2, requires_grad=True); x.sum().backward()", "grad", "autograd made this call"),
    ],
)
def test_an_operand_that_is_not_in_the_text_is_refused(text, label, words):
    with pytest.raises(OpError, match=words):
        changed(text, label)


@pytest.mark.parametrize(
    ("tensor", "change", "strides"),
    [
        ("ones(2, 3)", whatif.transposed, (1, 2)),
        ("ones(3, 2).t()", whatif.transposed, (3, 1)),
        ("ones(2, 3, names=('A', 'B'))", whatif.transposed, (1, 2)),
        ("ones(2, 3, 4, 5).to(memory_format=channels_last)", whatif.transposed, (60, 1, 3, 12)),
        ("ones(2, 3, 4, names=('A', 'B', 'C')).transpose(0, 1)", whatif.transposed, (2, 1, 6)),
        ("ones(2, 3, 4, 5)", whatif.channels_last, (60, 1, 15, 3)),
        ("ones(2, 3, 1, 4, 5)", whatif.channels_last, (60, 1, 60, 15, 3)),
        ("ones(3).expand(2, 3)", whatif.contiguous, (3, 1)),
    ],
)
def test_a_what_if_changes_the_layout_and_keeps_shape_and_names(tensor, change, strides):
    before = report_of(f"x = {tensor}; -x").given[0].meta
    after = report_of(f"x = {tensor}{change(before)}; -x").given[0].meta
    assert (after.shape, after.names, after.strides) == (before.shape, before.names, strides)

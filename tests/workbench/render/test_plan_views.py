from itertools import permutations
from pathlib import Path

import pytest

from opscope.workbench.explain.comparison import Comparison
from opscope.workbench.render.comparison import comparison_lines
from opscope.workbench.render.dims import dims_picture
from opscope.workbench.render.explain import calls_lines, explanation_lines
from opscope.workbench.render.memory import Moment, memory_lines
from tests.support.explaining import EXAMPLE, assert_snapshot, explained, plain, report_of, steady_machine  # noqa: F401

SNAPSHOTS = Path(__file__).parent / "snapshots"
PROGRAMS = [
    EXAMPLE,
    "ones(8, 3, 4, 4, names=('N', 'C', 'H', 'W')) + ones(3, 1, 1, dtype=int32)",
    "x = empty(2**14, 2**13, 2**13); x.permute(2, 0, 1).sum(0)",
    "ones([2] * 24).permute(list(range(23, -1, -1))) + ones([2] * 24)",
    f"{'long_name_' * 12} = ones(40, 40); {'long_name_' * 12}[:, 1:].add_({'long_name_' * 12}[:, :-1])",
    "名前 = ones(3, 0); 名前 * 2",
    "addmm(ones(30, 40), ones(30, 50), ones(50, 40))",
    "ones(30, 40).std(1)",
    "cat([ones(2, 3), ones(3, 3).t()])",
    "tensor(1.0) + 2",
    "ones(2, 3) + ones(4)",
    "ones(2, 3) @ ones(4)",
    "x = ones(4, 3, requires_grad=True); x.softmax(0).sum().backward()",
]


def without_schedule(text):
    """The back ends' own tests cover their words."""
    return "\n\n".join(block for block in text.split("\n\n") if not block.startswith("Schedule"))


@pytest.mark.parametrize(("name", "full"), [("example", False), ("example_full", True)])
def test_the_example(name, full):
    text = plain(explanation_lines(explained(EXAMPLE), 80, full=full))
    assert_snapshot(SNAPSHOTS / f"{name}.txt", without_schedule(text))


def test_the_short_view_fits_a_screen():
    assert len(explanation_lines(explained(EXAMPLE), 120)) <= 44


@pytest.mark.parametrize("width", [60, 80, 160])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_view_fits_its_width(width, device):
    other = report_of(EXAMPLE)
    for program in PROGRAMS:
        explanation = explained(program, device)
        lines = calls_lines(explanation, width) + comparison_lines(
            Comparison(explanation.selected, other), width
        )
        lines += explanation_lines(explanation, width, full=True)
        for report in explanation.calls:
            lines += explanation_lines(explanation.choose(report.number), width)
            if walk := report.walk():
                lines += memory_lines(walk, Moment(walk.length // 2, by_thread=True), width, 16)
        assert [line.plain for line in lines if len(line.plain.rstrip()) > width] == [], program


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (PROGRAMS[1], ["H·W", "come from", "int32 → float32"]),
        ("ones(4) + ones(4)", ["skipped, as the fast path", "ones(4)#2"]),
        ("addmm(ones(2, 2), ones(2, 3), ones(3, 2), beta=0)", ["– copy", "skipped: beta is 0"]),
        ("a = ones(4); b = a._lazy_clone(); b.neg_()", ["copy on write", "version 0 becomes 1"]),
        ("x = ones(4, 4); x[:, 1:].add_(x[:, :-1])", ["gives up the check", "Warning", "shared", "offset"]),
        ("ones(2, 3) + ones(4)", ["✗ compute_shape", "Rejected  shape error in compute_shape"]),
        ("ones(4, 4).std(1)", ["Engine", "● mean", "ATen's TensorIterator sets up `std`"]),
        ("ones(4, 8).t().softmax(0)", ["● hidden copy", "(transposed) goes to", "◆ has no iterator"]),
        ("ones(3, 3) @ ones(4)", ["PyTorch is predicted to refuse it too"]),
    ],
)
def test_the_short_view_says_what_matters(program, words):
    text = plain(explanation_lines(explained(program), 132))
    assert [word for word in words if word not in text] == []


def test_the_answer_comes_before_the_stages():
    text = plain(explanation_lines(explained("ones(512, 512) + ones(512, 512).t()"), 120))
    places = [
        text.index(word) for word in ("Result", "Findings", "→", "Plan", "Loops", "Schedule", "● acted")
    ]
    assert places == sorted(places)


def follow_wire(rows, column):
    for row in rows:
        if row[column] == "╰":
            column = row.index("╮", column)
        elif row[column] == "╯":
            column = row.rindex("╭", 0, column)
        else:
            assert row[column] == "│"
    return column


def test_each_wire_leads_to_its_own_dim():
    for order in list(permutations(range(5)))[1:]:
        plan = report_of(f"ones(2, 3, 4, 5, 6).permute{order} + 1").plan
        rows = [line.plain.ljust(80) for line in dims_picture(plan, 80)]
        last = next(k for k, row in enumerate(rows) if row.startswith("order"))
        for dim in "01234":
            assert rows[last][follow_wire(rows[2:last], rows[0].index(dim))] == dim, order


def test_memory_shows_progress_gaps_and_overlap_without_colour():
    walk = report_of("x = ones(3, 8); x[:, 1:5].add_(x[:, 3:7])").walk()
    assert_snapshot(SNAPSHOTS / "memory.txt", plain(memory_lines(walk, Moment(5), 72, 20)))


def test_memory_marks_wrong_cells_of_the_output_only():
    walk = report_of("-ones(4)").walk()
    rows = [
        line.plain
        for line in memory_lines(walk, Moment(0, wrong_cells={"result": {2}}), 72, 20)
        if "│" in line.plain
    ]
    assert [row.split("│")[1] for row in rows[:2]] == ["W □ ! □", "R □ □ □"]

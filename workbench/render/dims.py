"""How the tensors' dims become loops: as a picture of wires, and as a table of the loop nest."""

from itertools import accumulate

from rich.text import Text

from opscope.engine.iterator.plan import Plan
from opscope.workbench.render.lines import block_width, table
from opscope.workbench.render.operands import dim_styles

_MARGIN = 7  # for the captions on the left


class _Canvas:
    def __init__(self) -> None:
        self.rows: list[dict[int, tuple[str, str]]] = []

    def write(self, row: int, column: int, words: str, style: str) -> None:
        self.rows += [{} for _ in range(row + 1 - len(self.rows))]
        self.rows[row] |= {column + k: (letter, style) for k, letter in enumerate(words)}

    def centre(self, row: int, column: int, words: str, style: str) -> None:
        self.write(row, column - len(words) // 2, words, style)

    def lines(self) -> list[Text]:
        cells = (
            [row.get(column, (" ", "")) for column in range(max(row, default=0) + 1)] for row in self.rows
        )
        return [Text.assemble(*row) for row in cells]


def dims_picture(plan: Plan, width: int) -> list[Text]:
    """Each original dim, wired to its place in the loop order and then to its loop. Outermost is left.

    It shows as much as the plan has settled, and is empty if there are no dims or it would not fit.
    """
    shape = plan.broadcast_shape
    if not shape:
        return []
    styles = dim_styles(plan) or [""] * len(shape)
    groups = [dims[::-1] for dims in reversed(plan.dims)] if plan.fastest_first else []
    order = [dim for group in groups for dim in group]
    sizes = [f"{size:,}" for size in shape]
    slot = 2 + max(4, *map(len, sizes), *(len(plan.dim_label([dim])) for dim in range(len(shape))))
    centres = list(accumulate([slot] * (len(shape) - 1), initial=_MARGIN + slot // 2))
    canvas = _Canvas()
    canvas.write(0, 0, "dim", "dim")
    canvas.write(1, 0, "size", "dim")
    for dim, centre in enumerate(centres):
        canvas.centre(0, centre, plan.dim_label([dim]), f"bold {styles[dim]}")
        canvas.centre(1, centre, sizes[dim], styles[dim])
    if order and order != sorted(order):
        centres, row = _draw_permutation(canvas, centres, order, styles), len(canvas.rows)
        canvas.write(row, 0, "order", "dim")
        for centre, dim in zip(centres, order, strict=True):
            canvas.centre(row, centre, plan.dim_label([dim]), f"bold {styles[dim]}")
    if order:
        _draw_loops(canvas, plan, centres, groups, styles)
    lines = canvas.lines()
    return lines if block_width(lines) <= width else []


def _draw_permutation(canvas: _Canvas, centres: list[int], order: list[int], styles: list[str]) -> list[int]:
    """Draw the wires, and return the columns at which they arrive.

    Each wire turns in the first row that has room. One whose target column is still in use by the wire
    that leaves it arrives just beside it.
    """
    top = len(canvas.rows)
    moves = [(dim, centres[dim], centres[slot]) for slot, dim in enumerate(order)]
    moves.sort(key=lambda move: (abs(move[2] - move[1]), move[1]))
    taken: list[list[range]] = []
    turn_of: dict[int, int] = {}  # by source column
    for _, source, target in moves:
        if source != target:
            span = range(source, target) if source < target else range(target + 1, source + 1)
            free = (k for k, spans in enumerate(taken) if all(_apart(span, other) for other in spans))
            turn_of[source] = row = next(free, len(taken))
            taken += [[]] * (row == len(taken))
            taken[row].append(span)
    verticals, arrivals = [], [centres[dim] for dim in range(len(order)) if order[dim] == dim]
    for dim, source, target in moves:
        if source == target:
            verticals += [(row, source, dim) for row in range(len(taken))]
            continue
        turn = turn_of[source]
        if turn_of[target] >= turn:
            target += 1 if target < source else -1
        arrivals.append(target)
        left, right = sorted((source, target))
        ends = ("╰", "╮") if target > source else ("╭", "╯")
        canvas.write(top + turn, left, ends[0] + "─" * (right - left - 1) + ends[1], styles[dim])
        verticals += [
            (row, source if row < turn else target, dim) for row in range(len(taken)) if row != turn
        ]
    for row, column, dim in verticals:
        canvas.write(top + row, column, "│", styles[dim])
    return sorted(arrivals)


def _apart(a: range, b: range) -> bool:
    return a.stop <= b.start or b.stop <= a.start


def _draw_loops(
    canvas: _Canvas, plan: Plan, centres: list[int], groups: list[tuple[int, ...]], styles: list[str]
) -> None:
    row, slot = len(canvas.rows), 0
    canvas.write(row + 1, 0, "loop", "dim")
    for group, size in zip(groups, reversed(plan.shape), strict=True):
        ends, style = centres[slot : slot + len(group)], styles[group[0]]
        slot += len(group)
        joined = "".join("┴" if column in ends else "─" for column in range(ends[0] + 1, ends[-1]))
        canvas.write(row, ends[0], f"╰{joined}╯" if len(group) > 1 else "│", style)
        canvas.centre(row + 1, (ends[0] + ends[-1]) // 2, f"{size:,}", f"bold {style}")


def loop_table(plan: Plan, width: int) -> list[Text]:
    """The loop nest as it would be written, outermost first, with each operand's step in bytes."""
    if not plan.shape:
        return [Text("none: a single element", "dim")]
    styles, positions = dim_styles(plan), range(len(plan.shape) - 1, -1, -1)
    labels, sizes = [], []
    for depth, position in enumerate(positions):
        dims, lead = plan.dims[position], " " * (depth - 1) + "└ " * (depth > 0)
        labels.append(Text.assemble((lead, "dim"), (plan.dim_label(dims), f"bold {styles[dims[0]]}")))
        sizes.append(Text(f"{plan.shape[position]:,}", styles[dims[0]]))
    columns = [(Text("dims", "dim"), labels), (Text("size", "dim"), sizes)]
    for operand in plan.operands:
        if strides := operand.stride_bytes:
            steps = [Text(f"{strides[k]:,}", "" if strides[k] else "dim") for k in positions]
            columns.append((Text(operand.label, "bold"), steps))
    return table(columns, width, numeric=True)

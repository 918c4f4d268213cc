"""Write docs/ops.md from the op registry: `python scripts/op_table.py`."""

from pathlib import Path

from opscope.engine.core import dtypes
from opscope.engine.dispatch.op import Form, Op
from opscope.engine.dispatch.registry import OPS
from opscope.workbench.files import write_text

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"

INTRODUCTION = """\
# Ops

<!-- Generated from the op registry by `python scripts/op_table.py`. Change the records, not this page. -->

The engine has {count} ops, with PyTorch's names and arguments. `opscope ops NAME` shows the schemas of one,
and [Adding an op](adding-an-op.md) shows how to write another.

| Column | Meaning |
|---|---|
| Forms | `f`: `engine.op(a)`, `m`: `a.op()`, `_`: `a.op_()`, `o`: `out=`, `i`: `inplace=True`, `p`: `a.op`. |
| Dtypes | What it accepts. `int` is uint8 and int8 to int64; `float` is float16, bfloat16, float32 and 64. |
| Grad | Whether gradients flow through it. |
| ULP | The record's tolerance: how far a real result may be from the float64 reference. Blank means exact. |

An op marked `*` rounds before its last step, so it is also allowed the change that moving its inputs by a
few ULP would make. So are reductions, products and complex arithmetic. The last gets four times the ULP, and
is judged by the modulus of its error.
"""

TITLES = {
    "unary": "Unary", "binary": "Binary", "ternary": "Ternary", "reduction": "Reductions",
    "product": "Matrix products", "view": "Views", "copy": "Copies", "factory": "Factories",
    "indexing": "Indexing", "sorting": "Sorting and searching", "network": "Layers of networks",
}  # fmt: skip
FORM_LETTERS = {
    Form.FUNCTION: "f", Form.METHOD: "m", Form.INPLACE: "_", Form.OUT: "o", Form.INPLACE_FLAG: "i",
    Form.PROPERTY: "p",
}  # fmt: skip
DTYPE_GROUPS = {
    "bool": (dtypes.bool_,), "int": dtypes.INTEGERS, "float": dtypes.FLOATS, "complex": dtypes.COMPLEXES,
}  # fmt: skip


def dtype_words(accepted: tuple[dtypes.DType, ...]) -> str:
    if set(accepted) == set(dtypes.ALL):
        return "all"
    words = []
    for word, group in DTYPE_GROUPS.items():
        present = [dtype.name for dtype in group if dtype in accepted]
        words += [word] if len(present) == len(group) else present
    return ", ".join(words)


def row(op: Op) -> str:
    cells = (
        ", ".join(f"`{name}`" for name in (op.name, *op.aliases)),
        op.summary.replace("|", r"\|").replace("*", r"\*"),
        "`" + " ".join(letter for form, letter in FORM_LETTERS.items() if form in op.forms) + "`",
        dtype_words(op.dtypes),
        "yes" * bool(op.derivatives or op.composite),
        f"{op.tolerance_ulp:g}" * bool(op.tolerance_ulp) + r"\*" * op.rounds_midway,
    )
    return f"| {' | '.join(cells)} |"


def page() -> str:
    built_in = sorted((op for op in OPS.values() if op.family in TITLES), key=lambda op: op.name.lower())
    lines = [INTRODUCTION.format(count=len(built_in))]
    for family, title in TITLES.items():
        lines += [f"## {title}", "", "| Op | Result | Forms | Dtypes | Grad | ULP |", "|---" * 6 + "|"]
        lines += [*(row(op) for op in built_in if op.family == family), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    write_text(PAGE, page())

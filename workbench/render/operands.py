"""The operand table, and the table of the iterator's own strides. Both can mark what a stage changed."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle

from rich.text import Text

from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.words import byte_size
from opscope.engine.iterator.plan import Operand, Plan
from opscope.workbench.explain.tensors import layout_name
from opscope.workbench.render.lines import table

CHANGED = "bold yellow"
_LOOP_STYLES = ("green", "blue", "magenta", "cyan")  # from the inner loop outwards
_ROLE_STYLES = {"read": "", "write": "bold", "read-write": "bold"}


def dim_styles(plan: Plan | None) -> list[str]:
    """A colour for each original dim. Dims that end in one loop share it."""
    if plan is None or not plan.fastest_first:
        return []
    styles = {dim: style for dims, style in zip(plan.dims, cycle(_LOOP_STYLES)) for dim in dims}
    return [styles[dim] for dim in sorted(styles)]


def per_dim(values: Sequence[object], styles: Sequence[str] = ()) -> Text:
    """A tuple as Python prints it, with the styles matched from the right, as dims broadcast."""
    aligned = [""] * len(values) + list(styles)
    items = (Text(str(value), style) for value, style in zip(values, aligned[len(styles) :], strict=True))
    return Text.assemble("(", Text(", ").join(items), ",)" if len(values) == 1 else ")")


def operand_table(
    operands: Sequence[Operand],
    width: int,
    *,
    styles: Sequence[str] = (),
    before: Sequence[Operand] | None = None,
    in_bytes: bool = False,
    selected: str | None = None,
    optional: Sequence[str] = ("layout",),
) -> list[Text]:
    """Columns that would say nothing are left out. Cells that differ from `before` are starred."""
    if not operands:
        return []
    columns = _columns(operands, styles, in_bytes)
    if before:
        earlier = _columns(before, styles, in_bytes)
        columns = {name: list(map(_starred, cells, earlier[name])) for name, cells in columns.items()}
    columns = {name: cells for name, cells in columns.items() if any(cell.plain for cell in cells)}
    if selected is not None:
        columns["operand"] = [
            Text.assemble("▸ ", (cell.plain, "bold reverse"))
            if cell.plain == selected
            else Text.assemble("  ", cell)
            for cell in columns["operand"]
        ]
        columns = {"  operand" if name == "operand" else name: cells for name, cells in columns.items()}
    return table(columns, width, optional=optional)


def _columns(operands: Sequence[Operand], styles: Sequence[str], in_bytes: bool) -> dict[str, list[Text]]:
    sharing = Counter(op.storage_id for op in operands if op.storage_id is not None)
    shared = [storage for storage, count in sharing.items() if count > 1]
    has_offsets = any(op.offset for op in operands)
    rows = []
    for operand in operands:
        meta = operand.meta if operand.meta and not operand.is_number else None
        scale = meta.dtype.itemsize if meta and in_bytes else 1
        strides = [stride * scale for stride in meta.strides] if meta else []
        rows.append(
            {
                "operand": Text(operand.label, "bold"),
                "role": Text(operand.role, _ROLE_STYLES[operand.role]),
                "dtype": _dtype(operand),
                "shape": per_dim(meta.shape, styles) if meta else Text(),
                "names": per_dim([name or "_" for name in meta.names], styles)
                if meta and meta.names
                else Text(),
                "byte strides" if in_bytes else "element strides": per_dim(strides, styles)
                if meta
                else Text(),
                "offset": Text(str(operand.offset * scale) if meta and has_offsets else ""),
                "storage": Text(_sharing(operand, shared)),
                "layout": Text(_layout(operand), "dim"),
            }
        )
    return {name: [row[name] for row in rows] for name in rows[0]}


def _sharing(operand: Operand, shared: list[int]) -> str:
    if operand.storage_id not in shared:
        return ""
    return "shared" if len(shared) == 1 else f"shared {shared.index(operand.storage_id) + 1}"


def _dtype(operand: Operand) -> Text:
    if operand.meta is None:
        return Text(operand.target_dtype.name) if operand.target_dtype else Text("?", "dim")
    own = operand.meta.dtype.kind.name.lower() if operand.is_number else operand.meta.dtype.name
    if not operand.temporary:
        return Text(own)
    return Text.assemble(own, (f" {'←' if operand.is_output else '→'} {operand.temporary.dtype}", "yellow"))


def _layout(operand: Operand) -> str:
    if operand.meta is None:
        return "not allocated"
    if operand.is_number:
        return "Python number"
    return layout_name(operand.meta) + ", resized" * operand.will_resize


def _starred(cell: Text, earlier: Text | None) -> Text:
    changed = cell.plain and (earlier is None or cell.plain != earlier.plain)
    return Text(f"{cell.plain}*", CHANGED) if changed else cell


def stride_table(plan: Plan, width: int, before: Plan | None = None) -> list[Text]:
    """The iterator's dims in its present order, with each operand's byte strides once they are known."""
    if plan.broadcast_shape is None or not plan.shape:
        return []
    known = [k for k, operand in enumerate(plan.operands) if operand.stride_bytes is not None]
    labels = [Text("size", "dim"), *(Text(plan.operands[k].label, "bold") for k in known)]
    columns = [(Text("dim", "dim"), labels)]
    for position, dims in enumerate(plan.dims):
        cells = [_loop_cell(plan, position, row) for row in (None, -1, *known)]
        if before:
            moved = before.dims[position : position + 1] != (dims,)
            earlier = [None if moved else _loop_cell(before, position, row) for row in (None, -1, *known)]
            cells = list(map(_starred, cells, earlier))
            cells = [cell if cell.plain.endswith("*") else Text.assemble(cell, " ") for cell in cells]
        columns.append((cells[0], cells[1:]))
    return table(columns, width, numeric=True)


def _loop_cell(plan: Plan, position: int, row: int | None) -> Text:
    """Row None is the dim's label, row -1 its size, and any other an operand's stride."""
    if row is None:
        return Text(plan.dim_label(plan.dims[position]), "bold")
    if row == -1:
        return Text(f"{plan.shape[position]:,}")
    strides = plan.operands[row].stride_bytes
    return Text(f"{strides[position]:,}" if strides else "")


def tensor_words(meta: TensorMeta, styles: Sequence[str] = ()) -> Text:
    """A tensor's whole description, as a phrase."""
    text = Text.assemble(f"{meta.dtype} ", per_dim(meta.shape, styles))
    if meta.names:
        text += Text.assemble(" named ", per_dim([name or "_" for name in meta.names], styles))
    if meta.ndim:
        text += Text.assemble(
            ", element strides ", per_dim(meta.strides, styles), ", ", (layout_name(meta), "bold")
        )
    return text + Text(f" ({byte_size(meta.extent_bytes)})", "dim")

"""The tensors of a traced call, whether or not an iterator saw them."""

from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.overlap import overlaps_itself
from opscope.engine.core.strides import CHANNEL_ORDERS
from opscope.engine.dispatch.trace import OpCall, TensorInfo
from opscope.engine.iterator.plan import Operand, Role


def tensors_of(call: OpCall) -> dict[str, TensorInfo]:
    """The tensor arguments by name. Those in a list are named `tensors[0]` and so on."""
    found = {}
    for name, value in call.arguments.items():
        if isinstance(value, TensorInfo):
            found[name] = value
        elif isinstance(value, tuple):
            found |= {f"{name}[{k}]": item for k, item in enumerate(value) if isinstance(item, TensorInfo)}
    return found


def given_operands(call: OpCall) -> list[Operand]:
    """The tensor arguments, each once, with the role that they have in the call."""
    operands: dict[TensorInfo, Operand] = {}
    for position, (name, info) in enumerate(tensors_of(call).items()):
        role: Role = "write" if name.partition("[")[0] == "out" else "read"
        if (position == 0 and call.spelling.endswith("_")) or (role == "write" and info in operands):
            role = "read-write"
        if role != "read" or info not in operands:
            operands[info] = _operand(info, role)
    return list(operands.values())


def operands_of(call: OpCall) -> tuple[Operand, ...]:
    """What the call writes and then what it reads, as an iterator would list them."""
    given = sorted(given_operands(call), key=lambda operand: not operand.is_output)
    if any(operand.is_output for operand in given):
        return tuple(given)
    viewed = {operand.storage_id for operand in given}
    results = (_operand(info, "read" if info.storage_id in viewed else "write") for info in call.results)
    return (*results, *given)


def _operand(info: TensorInfo, role: Role) -> Operand:
    return Operand(info.label, role, info.meta, info.offset, info.storage_id)


def layout_name(meta: TensorMeta) -> str:
    """A word or two for how a tensor lies in memory."""
    if not meta.numel:
        return "empty"
    if not meta.ndim:
        return "0-dim"
    if meta.is_contiguous:
        return "contiguous"
    for memory_format in CHANNEL_ORDERS:
        if meta.has_format(memory_format):
            return str(memory_format)
    if meta.is_dense:
        return "transposed" if meta.ndim == 2 else "permuted"
    if any(size > 1 and not stride for size, stride in zip(meta.shape, meta.strides, strict=True)):
        return "expanded"
    return "overlapping" if overlaps_itself(meta) else "gapped"

"""The op set as data, for `opscope ops`. All of it derives from the ops' records."""

from typing import Any

from opscope.engine.core.device import DEVICES, META
from opscope.engine.core.errors import OpError
from opscope.engine.dispatch.op import Form, Op
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, OPS, PROPERTIES, SPELLINGS, find_op

_FORM_NAMES = {
    Form.FUNCTION: "function",
    Form.METHOD: "method",
    Form.INPLACE: "in-place",
    Form.OUT: "out",
    Form.PROPERTY: "property",
}


def all_ops() -> list[dict[str, Any]]:
    return [describe(op) for op in sorted(OPS.values(), key=lambda op: op.name.lower())]


def one_op(name: str) -> dict[str, Any]:
    bare = name.removeprefix("torch.nn.functional.").removeprefix("F.").removeprefix("Tensor.")
    if bare in helpers():
        raise OpError("unsupported", f"programs can use `{bare}`, but it is no op, so it has no schema")
    return describe(find_op(bare))


def helpers() -> list[str]:
    """What programs can call or read besides the ops: queries, autograd and the like."""
    return sorted({*FUNCTIONS, *METHODS, *PROPERTIES} - set(SPELLINGS))


def describe(op: Op) -> dict[str, Any]:
    return {
        "name": op.name,
        "family": op.family,
        "summary": op.summary,
        "aliases": list(op.aliases),
        "schemas": list(op.schemas),
        "variants": [name for form, name in _FORM_NAMES.items() if form in op.forms],
        "dtypes": [dtype.name for dtype in op.dtypes],
        "devices": [name for name, device in DEVICES.items() if device is not META],
        "differentiable": bool(op.derivatives) or op.composite,
        "tolerance_ulp": op.tolerance_ulp,
    }

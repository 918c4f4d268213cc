"""Maths functions as branch-free polynomials, which LLVM vectorises; a call into libm would stay scalar.

Each is within 2 ULP over its whole domain, special values included, with or without hardware FMA;
`normal_cdf`, a part of gelu, is within 3. docs/accuracy.md has the measured table.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from opscope.engine.backends.cpu.vector_maths import exponentials, logarithms, remainders, trigonometry
from opscope.engine.core.dtypes import DType, float32, float64
from opscope.engine.scalar.expression import Expression, Node, flatten
from opscope.engine.scalar.value import Value

Kernels = dict[str, Callable[..., Value]]

_FLOAT32: Kernels = {
    "exp": exponentials.exp, "exp2": exponentials.exp2, "expm1": exponentials.expm1,
    "sinh": exponentials.sinh, "cosh": exponentials.cosh, "tanh": exponentials.tanh,
    "erf": exponentials.erf, "erfc": exponentials.erfc, "normal_cdf": exponentials.normal_cdf,
    "log": logarithms.log, "log2": logarithms.log2, "log10": logarithms.log10,
    "log1p": logarithms.log1p, "pow": logarithms.power,
    "sin": trigonometry.sin, "cos": trigonometry.cos, "tan": trigonometry.tan,
    "asin": trigonometry.asin, "acos": trigonometry.acos, "atan": trigonometry.atan,
    "atan2": trigonometry.atan2, "hypot": trigonometry.hypot, "fmod": remainders.fmod,
}  # fmt: skip
_FLOAT64: Kernels = {"exp": exponentials.exp, "log": logarithms.log}
KERNELS: dict[DType, Kernels] = {float32: _FLOAT32, float64: _FLOAT64}


def _kernel_of(node: Node) -> Callable[..., Value] | None:
    return KERNELS.get(node.dtype, {}).get(node.primitive)


def _as_normal_cdf(node: Node, args: Sequence[Value]) -> Value | None:
    """`erfc(x * -sqrt(0.5)) * 0.5`, which gelu needs, has a kernel of its own."""
    if (node.primitive, node.dtype) != ("mul", float32) or args[0].primitive != "erfc":
        return None
    inner = args[0].args[0]
    fits = inner.primitive == "mul" and (inner.args[1].payload, args[1].payload) == (-math.sqrt(0.5), 0.5)
    return Value("normal_cdf", float32, inner.args[0]) if fits else None


def _rewrite(node: Node, args: Sequence[Value]) -> Value | None:
    kernel = _kernel_of(node)
    return kernel(*args) if kernel else None


@lru_cache(maxsize=256)
def expand(expression: Expression) -> Expression:
    """The same computation, with each function in `KERNELS` written out."""
    if not any(map(_kernel_of, expression.nodes)):
        return expression
    for rewrite in (_as_normal_cdf, _rewrite):
        expression = flatten(expression.name, expression.replay(rewrite))
    return expression

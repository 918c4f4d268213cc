"""What the generic op test expects of a case: whether it is refused, and how far a result may be off.

None of this is read from the records or the workbench, so loosening a tolerance there loosens no test.
"""

import re
from math import prod, sqrt

import ml_dtypes
import numpy as np

from opscope import engine
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Trait


def by_name(table):
    return {name: value for names, value in table.items() for name in names.split()}


NEED_ELEMENTS = {"aminmax", "amax", "amin", "argmax", "argmin", "max", "min"}
NEED_ONE_DTYPE = {"complex", "polar", "heaviside", "isclose", "_prelu_kernel"}
NEVER_CAST = {
    "abs", "bitwise_not", "ceil", "conj_physical", "floor", "frac", "gelu", "nan_to_num", "neg", "round",
    "sgn", "sign", "silu", "softplus", "trunc", "where",
    "complex", "polar", "float_power", "frexp", "hardshrink", "softshrink", "heaviside", "isneginf",
    "isposinf", "signbit",
}  # fmt: skip


def refusal_of_inputs(op, arguments):
    """The kind of error that a sample meets in every form, if any."""
    tensors = [x for x in arguments.values() if isinstance(x, engine.Tensor)]
    dtypes = {x.dtype for x in tensors}
    if op.name in NEED_ELEMENTS and len(tensors) == 1 and not tensors[0].numel():
        shape, dim = tensors[0].shape, arguments.get("dim")
        return "shape" if dim in (None, ()) or not np.take(shape, dim).all() else None
    if op.name == "scatter_reduce":
        dtype, reduce = tensors[0].dtype, arguments["reduce"]
        is_refused = (
            reduce in ("amax", "amin") if dtype.is_complex else (dtype, reduce) == (engine.bool, "mean")
        )
        return "dtype" if is_refused else None
    if op.name in NEED_ONE_DTYPE and len(dtypes) > 1:
        return "dtype"
    if op.name == "lerp" and len({x.dtype for x in tensors[:2]}) > 1:
        return "dtype"
    if op.name == "masked_fill" and len(tensors) == 3 and not _fits(tensors[2].item(), tensors[0].dtype):
        return "argument"
    if arguments.get("rounding_mode"):
        all_bool = dtypes == {engine.bool} and len(tensors) == 2
        return "dtype" if all_bool or any(dtype.is_complex for dtype in dtypes) else None
    return None


def refusal_of_target(op, form, arguments, result, target):
    """The same for writing to `target`, where the function form gives `result`."""
    if form is Form.INPLACE and result.shape != target.shape:
        return "shape"
    if op.name in ("cumsum", "cumprod") and form is Form.INPLACE:  # it sums in the input's dtype
        can_add = target.dtype is not engine.bool or not target.numel()
        fits = can_add and arguments["dtype"] in (None, target.dtype)
    elif op.name in NEVER_CAST or (op.name.startswith("clamp") and _has_one_tensor(arguments)):
        is_modulus = op.name == "abs" and arguments["input"].dtype.is_complex and form is Form.OUT
        fits = result.dtype is target.dtype or is_modulus
    else:
        fits = result.dtype.kind <= target.dtype.kind
    return None if fits else "dtype"


def _fits(number, dtype):
    """The samples' numbers are small, or not finite. A negative integer may wrap."""
    if dtype.is_complex or dtype is engine.bool or isinstance(number, int):
        return True
    return not number.imag and (dtype.is_inexact or dtype.bounds[0] <= number.real <= dtype.bounds[1])


def _has_one_tensor(arguments):
    return sum(isinstance(x, engine.Tensor) for x in arguments.values()) == 1


def _result(evaluation, position, exact):
    return np.abs(exact)


def _result_and_operands(evaluation, position, exact):
    """For a few terms that may cancel. None is larger than the result plus the product of the operands."""
    numbers = [x for x in evaluation.arguments.values() if isinstance(x, np.ndarray | float | int | complex)]
    return np.abs(exact) + prod(np.maximum(1, _finite(x)) for x in numbers)


def _sum_of_magnitudes(evaluation, position, exact):
    scaled = {k: x for k, x in evaluation.arguments.items() if k in ("alpha", "beta") or _is_inexact_array(x)}
    sizes = {name: _finite(x) for name, x in scaled.items()}
    if operands := evaluation.arguments.get("operands"):
        sizes["operands"] = tuple(map(_finite, operands))
    return np.abs(evaluation.exact(**sizes)[position])


def _largest_value(evaluation, position, exact):
    """For ops that subtract a statistic of a whole line."""
    arrays = [exact, *filter(_is_inexact_array, evaluation.arguments.values())]
    return max(np.max(_finite(x), initial=0) for x in arrays)


# As in PyTorch, these keep the running total in the result's own dtype.
ROUND_EACH_WRITE = {
    "index_add", "index_reduce", "index_put", "put", "bincount",
    "embedding_dense_backward", "embedding_bag", "_embedding_bag", "_embedding_bag_backward",
    "_embedding_bag_per_sample_weights_backward",
}  # fmt: skip

# The error that an op may have, in epsilons of its arithmetic, and of what size. Any other op is exact.
BOUNDS = by_name({
    "mul sqrt square leaky_relu leaky_relu_backward outer": (1, _result),
    "div floor_divide reciprocal rsqrt pow atan2 hypot xlogy": (2, _result),
    "exp exp2 expm1 log log2 log10 log1p erf sin cos tan asin acos atan sinh cosh tanh": (2, _result),
    "sigmoid silu erfc mse_loss": (4, _result),
    "var std norm linalg_vector_norm softmax _safe_softmax": (16, _result),
    "prod cumprod": (256, _result),
    "embedding_renorm": (4, _result),
    "logcumsumexp quantile nanquantile": (4, _largest_value),
    " ".join(ROUND_EACH_WRITE): (4, _sum_of_magnitudes),
    "deg2rad rad2deg softshrink prelu _prelu_kernel _prelu_kernel_backward rrelu angle": (2, _result),
    "asinh acosh atanh elu selu celu logsigmoid log_sigmoid_forward log_sigmoid_backward": (4, _result),
    "special_xlog1py special_entr hardsigmoid_backward logit_backward glu polar": (4, _result),
    "erfinv special_ndtri special_erfcx i0 special_i1 special_zeta polygamma mish": (16, _result),
    "float_power ldexp elu_backward softplus_backward": (16, _result_and_operands),
    "logaddexp logaddexp2 logit sinc hardsigmoid hardswish hardswish_backward": (4, _result_and_operands),
    "lgamma digamma special_ndtr special_log_ndtr mish_backward": (8, _result_and_operands),
    "igamma igammac mvlgamma": (32, _result_and_operands),
    "var_mean std_mean glu_backward": (16, _largest_value),
    "nansum nanmean unfold_backward einsum _grouped_mm trace vdot": (8, _sum_of_magnitudes),
    "add sub rsub addcmul addcdiv lerp gelu softplus mse_loss_backward": (2, _result_and_operands),
    "sigmoid_backward tanh_backward silu_backward gelu_backward": (2, _result_and_operands),
    "addr nll_loss_backward": (2, _sum_of_magnitudes),
    "scatter_add scatter_reduce sum mean cumsum nll_loss_forward": (8, _sum_of_magnitudes),
    "mm mv bmm dot matmul linear addmm addmv baddbmm addbmm": (8, _sum_of_magnitudes),
    "linspace logsumexp log_softmax _softmax_backward_data _log_softmax_backward_data": (16, _largest_value),
    "layer_norm native_layer_norm native_layer_norm_backward": (16, _largest_value),
})  # fmt: skip
# The layers of networks all sum terms that may cancel, but for those that only choose or move elements.
_EXACT_LAYER = re.compile(r"(.*max_pool.d(_with_indices)?|.*pad(.d|_nd)?|.*nearest.*\dd|.*shuffle|im2col)")
BOUNDS |= {
    name: (8, _sum_of_magnitudes) if op.has(Trait.CONTRACTS) else (16, _largest_value)
    for name, op in OPS.items()
    if op.family == "network" and not _EXACT_LAYER.fullmatch(name)
}
INEXACT_IF_COMPLEX = {"abs", "sgn"}


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype.numpy).eps)


def allowed_errors(evaluation, *, rounds_each_step=False):
    """For each result, the absolute error of each element. Half types should compute in float32."""
    with np.errstate(all="ignore"):
        return [
            _allowed(evaluation, position, exact, rounds_each_step)
            for position, exact in enumerate(evaluation.exact())
        ]


def _allowed(evaluation, position, exact, rounds_each_step):
    name, stored = evaluation.op.name, evaluation.metas[position].dtype
    computed = evaluation.common_dtype or stored
    has_bound = name in BOUNDS or (computed.is_complex and name in INEXACT_IF_COMPLEX)
    if not (has_bound and computed.is_inexact and stored.is_inexact):
        return 0
    epsilons, size_of = BOUNDS.get(name, (1, _result))
    size = _finite(size_of(evaluation, position, exact))
    if computed.is_complex:  # several real steps, whose parts may cancel
        epsilons, size = 8 * epsilons, size + (size_of is _result)
    coarsest = max(computed, stored, key=epsilon)
    last_rounding = epsilon(coarsest) * _finite(exact) if coarsest.real is not computed.real.opmath else 0
    rounds_each_step = rounds_each_step or name in ROUND_EACH_WRITE
    error = epsilons * epsilon(computed if rounds_each_step else computed.opmath) * size
    # The reference adds in order, in float64, and has rounding errors of its own.
    terms = max([x.size for x in evaluation.arguments.values() if isinstance(x, np.ndarray)], default=0)
    error = error + sqrt(terms // max(exact.size, 1)) * epsilon(engine.float64) * size
    return error + last_rounding + float(ml_dtypes.finfo(coarsest.numpy).smallest_subnormal)


def mismatches(actual, expected, allowed):
    """A mask of the elements that are too far off. NaN matches NaN."""
    if actual.dtype.kind in "biu" and expected.dtype.kind in "biu":
        return actual != expected
    actual, expected = (x.astype(complex if x.dtype.kind == "c" else float) for x in (actual, expected))
    with np.errstate(all="ignore"):
        near = np.abs(actual - expected) <= allowed
    if actual.dtype.kind == "c":  # once a part overflows, which parts are NaN depends on the order of steps
        near |= ~np.isfinite(actual) & ~np.isfinite(expected)
    return ~(near | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))


def _is_inexact_array(value):
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


def _finite(values):
    """Magnitudes, with 0 for those that are not finite."""
    return np.nan_to_num(np.abs(values + 0.0), posinf=0)

"""What numerics must know of an ATen op. Most is in its schema and tags, or in the engine's record."""

from enum import Flag, auto
from functools import cache
from typing import Any

from opscope.engine.dispatch.aten_names import public_name
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.trace.describing import Schema


class Fact(Flag):
    NONE = 0
    VIEWS = auto()
    CREATES = auto()  # it reads no values of the tensor that it takes after
    UNINITIALISED = auto()
    OVERWRITES = auto()  # it does not read what it writes to
    CONVERTS = auto()
    SEEDED = auto()  # it may draw random numbers
    POINTWISE = auto()
    HAS_EFFECTS = auto()  # so it must not run again
    TAKES_CONSTANT = auto()  # its result is data from outside PyTorch, though the schema says a view
    TAKES_MASKS = auto()  # -inf is a legal input, but not a whole row of it
    TESTS_FOR_INFINITY = auto()
    READS_OUT = auto()  # it hands a value to Python
    UNSCALES = auto()  # a loss scaler looks for overflow, to skip the step
    SUMS_GRADIENTS = auto()  # autograd uses it for a tensor with several users
    STEPS = auto()  # the result jumps as an input passes some value
    NORMALISES = auto()  # in an optimiser, it moves a weight by little more than the sign of its gradient
    HAS_OTHER_ANSWERS = auto()  # float64 may rightly give another, as with an eigenvector's sign
    ROUNDS_COORDINATES = auto()  # it works out where to read in the tensor's own precision
    KEEPS_STATISTICS = auto()  # in training it writes to its running mean and variance, unknown to its schema


def _all(fact: Fact, names: str) -> dict[str, Fact]:
    return dict.fromkeys(names.split(), fact)


# By the name of the functional form.
_NOT_IN_SCHEMAS = {
    "lift_fresh": Fact.TAKES_CONSTANT,
    "copy": Fact.CONVERTS,
    "add": Fact.SUMS_GRADIENTS,
    "isinf": Fact.TESTS_FOR_INFINITY,
    "_local_scalar_dense": Fact.READS_OUT,
    "_amp_foreach_non_finite_check_and_unscale": Fact.UNSCALES,
    **_all(Fact.VIEWS, "_unsafe_view unsafe_split unsafe_split_with_sizes"),
    **_all(Fact.CREATES, "new_zeros new_ones new_full zeros_like ones_like full_like rand_like randn_like"),
    **_all(
        Fact.CREATES | Fact.UNINITIALISED,
        "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
    ),
    **_all(Fact.NORMALISES, "div addcdiv _fused_adam _fused_adamw _fused_adagrad"),
    **_all(
        Fact.HAS_OTHER_ANSWERS,
        "nan_to_num nextafter _linalg_svd _linalg_eigh linalg_eig linalg_lu",
    ),
    **_all(
        Fact.TAKES_MASKS,
        """_softmax _log_softmax _safe_softmax _masked_softmax _native_multi_head_attention
        _transformer_encoder_layer_fwd _scaled_dot_product_flash_attention_for_cpu
        _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention""",
    ),
    **_all(
        Fact.STEPS,
        """sign sgn floor ceil round trunc frac remainder fmod floor_divide heaviside threshold hardshrink
        threshold_backward hardtanh_backward leaky_relu_backward hardshrink_backward softshrink_backward
        hardsigmoid_backward hardswish_backward elu_backward _prelu_kernel_backward histc""",
    ),
}
_TAGS = {"inplace_view": Fact.VIEWS, "nondeterministic_seeded": Fact.SEEDED, "pointwise": Fact.POINTWISE}
_COMMUNICATING = ("c10d", "higher_order", "symm_mem")


@cache
def facts_of_name(op: str) -> Fact:
    facts = _NOT_IN_SCHEMAS.get(op.removeprefix("_foreach_").removesuffix("_"), Fact.NONE)
    if record := SPELLINGS.get(public_name(op)):
        if record.has(Trait.CONVERTS):
            facts |= Fact.CONVERTS
        if record.arguments_with(Role.OVERWRITTEN):
            facts |= Fact.OVERWRITES
    return facts


def facts_of(schema: Schema) -> Fact:
    func, facts = schema.func, facts_of_name(schema.op)
    for tag in getattr(func, "tags", ()):
        facts |= _TAGS.get(tag.name, Fact.NONE)
    if any(word in func.namespace for word in _COMMUNICATING):
        return facts | Fact.HAS_EFFECTS
    if _gives_views(func._schema) and Fact.TAKES_CONSTANT not in facts:
        facts |= Fact.VIEWS
    if set(schema.written) == {"out"} or (Fact.SEEDED in facts and schema.written == ("self",)):
        facts |= Fact.OVERWRITES
    if any(x.name == "pivots" for x in func._schema.returns):  # near ties choose other rows
        facts |= Fact.HAS_OTHER_ANSWERS
    if schema.freedoms.keys() >= {"running_mean", "training", "momentum"}:
        facts |= Fact.KEEPS_STATISTICS
    if schema.freedoms.keys() >= {"output_size", "align_corners"}:
        facts |= Fact.ROUNDS_COORDINATES
    if func.namespace != "aten" and (schema.written or not func._schema.returns):
        facts |= Fact.HAS_EFFECTS
    return facts


def _gives_views(schema: Any) -> bool:
    return bool(schema.returns) and all(x.alias_info and not x.alias_info.is_write for x in schema.returns)

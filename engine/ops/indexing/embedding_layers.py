"""embedding and embedding_bag as torch.nn.functional spells them: the indices first, and more options."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.traits import Into
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.indexing.bags import MODES, bags_reference
from opscope.engine.ops.indexing.combining import accumulating
from opscope.engine.ops.indexing.embeddings import check_table, renorm_reference
from opscope.engine.ops.indexing.operands import in_range, positions

_NORM = "float? max_norm=None, float norm_type=2.0, bool scale_grad_by_freq=False"


def _prepare(
    weight: Tensor, input: Tensor, padding_idx: int | None, max_norm: float | None, norm_type: float
) -> int:
    """Renormalise the rows in place, if asked to. Gives the padding row as ATen wants it."""
    check_table("embedding", weight, input)
    if padding_idx and not -len(weight) <= padding_idx < len(weight):
        raise OpError("argument", f"`padding_idx` is {padding_idx}, but `weight` has {len(weight)} rows")
    if max_norm is not None:
        weight.detach().embedding_renorm_(input, max_norm, norm_type)
    return -1 if padding_idx is None else padding_idx + len(weight) * (padding_idx < 0)


def _updates(
    input: Any, weight: Any, max_norm: float | None, norm_type: float, **_: object
) -> dict[str, Any]:
    return {} if max_norm is None else {"weight": renorm_reference(weight, input, max_norm, norm_type)}


def _table(**arguments: Any) -> Any:
    return (arguments | _updates(**arguments))["weight"]


@declare(
    "indexing",
    f"_functional_embedding(Tensor input, Tensor weight, int? padding_idx=None, {_NORM}, bool sparse=False)"
    " -> Tensor",
    forms=Form.FUNCTION,
    reference=lambda **given: _table(**given)[in_range(given["input"], len(given["weight"]))],
    samples=(Sample(positions("m 2", 6), Like("6 n")),),
    positions={"input": Into("weight", 0)},
    composite=True,
    functional_name="embedding",
    updates=_updates,
    tolerance_ulp=8,
)
def embedding(
    input: Tensor, weight: Tensor, scale_grad_by_freq: bool, sparse: bool, **options: Any
) -> Tensor:
    """`F.embedding`. With `max_norm`, the rows that it reads are first scaled down in place."""
    return ops.embedding(weight, input, _prepare(weight, input, **options), scale_grad_by_freq, sparse)


def _bag_reference(**given: Any) -> Any:
    input, offsets, factors, padding = (
        given[x] for x in ("input", "offsets", "per_sample_weights", "padding_idx")
    )
    return bags_reference(
        _table(**given),
        input.ravel(),
        np.arange(len(input)) * input.shape[1] if offsets is None else offsets,
        MODES.index(given["mode"]),
        None if factors is None else factors.ravel(),
        include_last_offset=given["include_last_offset"] and offsets is not None,
        padding_idx=-1 if padding is None else padding % len(given["weight"]),
    )[0]


@declare(
    "indexing",
    f"embedding_bag(Tensor input, Tensor weight, Tensor? offsets=None, {_NORM}, str mode='mean',"
    " bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False,"
    " int? padding_idx=None) -> Tensor",
    forms=Form.FUNCTION,
    dtypes=dtypes.FLOATS,
    reference=_bag_reference,
    samples=(Sample(positions("m 3", 6), Like("6 n")),),
    positions={"input": Into("weight", 0), "offsets": Into(None)},
    composite=True,
    functional_name="embedding_bag",
    updates=_updates,
    **accumulating(),
)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None,
    scale_grad_by_freq: bool,
    mode: str,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    **options: Any,
) -> Tensor:
    """The sum, mean or max of the rows in each bag. A bag is a row of `input`, or starts at an offset."""
    if input.ndim != (2 if offsets is None else 1):
        raise OpError("shape", f"`input` must have 2 dims, or 1 dim and `offsets`, not shape {input.shape}")
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        raise OpError(
            "shape", f"`per_sample_weights` {per_sample_weights.shape} must match `input` {input.shape}"
        )
    if mode not in MODES or (mode == "max" and (scale_grad_by_freq or sparse)):
        raise OpError("argument", f"`mode` is one of {MODES}, and 'max' has no options for its gradient")
    if offsets is None:
        offsets, include_last_offset = ops.arange(len(input), device=input.device) * input.shape[1], False
    padding_idx = _prepare(weight, input, **options)
    factors = None if per_sample_weights is None else per_sample_weights.reshape(-1)
    settings = scale_grad_by_freq, MODES.index(mode), sparse, factors, include_last_offset, padding_idx
    return ops._embedding_bag(weight, input.reshape(-1), offsets, *settings)[0]

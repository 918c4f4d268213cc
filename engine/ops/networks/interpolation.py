"""Resizing images: `F.interpolate`, and ATen's `upsample` ops with their gradients."""

from collections.abc import Sequence
from math import isfinite
from typing import Any, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Sample
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks import filters
from opscope.engine.ops.networks.filters import Filter, Resize
from opscope.engine.ops.networks.layers import (
    MOVES,
    RANKS,
    ROW_MAJOR,
    check_operand,
    define_layer,
    format_of,
    images,
    layer,
)
from opscope.engine.ops.networks.taps import (
    reference_resampled,
    reference_resampled_back,
    resampled,
    resampled_back,
)

Factors = Sequence[float | None]
_SCALE_NAMES = {1: ("scales",), 2: ("scales_h", "scales_w"), 3: ("scales_d", "scales_h", "scales_w")}
_WEIGHING: dict[str, Any] = {"traits": Trait.REDUCES | Trait.COMPUTES_WEIGHTS}
_SMALL_RESULT = 128  # height plus width, up to which ATen's CPU kernel finds nearest pixels one by one


class _Upsample(NamedTuple):
    name: str
    rank: int
    filter: Filter

    @property
    def is_nearest(self) -> bool:
        return self.filter in (filters.NEAREST, filters.NEAREST_EXACT)

    def resizes(
        self, shape: Shape, dtype: DType, *, is_backward: bool = False, **options: Any
    ) -> list[Resize]:
        """`options` are those of either overload, or of the backward op."""
        sizes, factors = options["output_size"], options.get("scale_factors")
        if len(shape) != self.rank + 2:
            raise OpError("shape", f"{self.name} needs an input of {self.rank + 2} dims, not {shape}")
        if (sizes is None) == (factors is None) or len(sizes or factors or ()) != self.rank:
            raise OpError(
                "argument", f"{self.name} needs either {self.rank} sizes or {self.rank} scale factors"
            )
        sizes = sizes or _scaled_sizes(shape[2:], factors or ())
        if min(*shape[1:], *sizes) < 1:
            raise OpError("shape", f"cannot resize {shape} to {sizes}: only the batch may be empty")
        factors = factors or [options.get(name) for name in _SCALE_NAMES[self.rank]]
        precision = dtype.opmath if dtype.is_floating_point else dtypes.float32
        if self.is_nearest and (is_backward or (self.rank == 2 and sum(sizes) <= _SMALL_RESULT)):
            precision = dtypes.float32
            if self.filter is filters.NEAREST:  # it takes a size that stays or doubles at face value
                factors = [
                    None if b in (a, 2 * a) else x for a, b, x in zip(shape[2:], sizes, factors, strict=True)
                ]
        corners = options.get("align_corners", False)
        return [Resize(*each, corners, precision) for each in zip(shape[2:], sizes, factors, strict=True)]

    def run(self, input: Tensor, **options: Any) -> Tensor:
        tables = [
            self.filter.taps(x, input.device) for x in self.resizes(input.shape, input.dtype, **options)
        ]
        return resampled(input, tables, format_of(input))

    def reference(self, input: Any, result_dtype: DType, **options: Any) -> Any:
        resizes = self.resizes(input.shape, result_dtype, **options)
        return reference_resampled(input, list(map(self.filter.reference, resizes)))

    def backward(self, grad_output: Tensor, input_size: Shape, **options: Any) -> Tensor:
        resizes = self.resizes(input_size, grad_output.dtype, is_backward=True, **options)
        check_operand(grad_output, "grad_output", input_size[:2] + options["output_size"])
        tables = [self.filter.taps(resize, grad_output.device) for resize in resizes]
        keeps_format = self.filter is filters.LINEAR or (self.is_nearest and self.rank == 2)
        return resampled_back(
            grad_output, tables, input_size, format_of(grad_output) if keeps_format else ROW_MAJOR
        )

    def backward_reference(
        self, grad_output: Any, input_size: Shape, result_dtype: DType, **options: Any
    ) -> Any:
        resizes = self.resizes(input_size, result_dtype, is_backward=True, **options)
        return reference_resampled_back(grad_output, list(map(self.filter.reference, resizes)), input_size)

    def gradient(
        self,
        grad: Tensor,
        input_meta: TensorMeta,
        align_corners: bool | None = None,
        scale_factors: Factors | None = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Tensor:
        factors = scale_factors or (scales_d, scales_h, scales_w or scales)[-self.rank :]
        corners = () if self.is_nearest else (align_corners,)
        return getattr(ops, f"{self.name}_backward")(
            grad, grad.shape[2:], input_meta.shape, *corners, *factors
        )


def _scaled_sizes(sizes: Shape, factors: Sequence[float]) -> Shape:
    if not all(map(isfinite, factors)):
        raise OpError("argument", f"scale factors must be finite, not {factors}")
    return tuple(int(size * factor) for size, factor in zip(sizes, factors, strict=True))


def _define(name: str, rank: int, filter: Filter, how: str) -> _Upsample:
    upsample, sizes = _Upsample(name, rank, filter), (2, 6, 3)[-rank:]
    corners, aligned = ("", ()) if upsample.is_nearest else ("bool align_corners, ", (False,))
    options = corners + ", ".join(f"float? {scale}=None" for scale in _SCALE_NAMES[rank])
    exact: Any = {**MOVES, "dtypes": (dtypes.uint8, *dtypes.FLOATS)} if upsample.is_nearest else _WEIGHING
    define_layer(
        f"A batch of {rank}-d images, resized {how}.",
        [
            f"{name}(Tensor self, SymInt[{rank}] output_size, {options}) -> Tensor",
            f"{name}.vec(Tensor input, SymInt[]? output_size, {corners}float[]? scale_factors) -> Tensor",
        ],
        upsample.run,
        upsample.reference,
        Sample(images(rank), sizes, *aligned),
        Sample(images(rank, "b n"), None, *aligned, (1.7,) * rank),
        derivatives={"input": upsample.gradient},
        **exact,
    )
    define_layer(
        f"The gradient of {name}'s input.",
        f"{name}_backward(Tensor grad_output, SymInt[{rank}] output_size, SymInt[{rank + 2}] input_size,"
        f" {options}) -> Tensor",
        upsample.backward,
        upsample.backward_reference,
        Sample(images(rank, "2 2", sizes), sizes, (2, 2, *(3, 4, 5)[-rank:]), *aligned),
        **{} if upsample.is_nearest else _WEIGHING,
    )
    return upsample


_UPSAMPLES = {  # by mode, rank and whether it antialiases
    (mode, rank, name.endswith("_aa")): _define(name, rank, filter, how)
    for mode, rank, name, filter, how in (
        *(("nearest", k, f"upsample_nearest{k}d", filters.NEAREST, "by the pixel before") for k in RANKS),
        *(
            (
                "nearest-exact",
                k,
                f"_upsample_nearest_exact{k}d",
                filters.NEAREST_EXACT,
                "by the nearest pixel",
            )
            for k in RANKS
        ),
        ("linear", 1, "upsample_linear1d", filters.LINEAR, "linearly"),
        ("bilinear", 2, "upsample_bilinear2d", filters.LINEAR, "linearly"),
        ("trilinear", 3, "upsample_trilinear3d", filters.LINEAR, "linearly"),
        ("bicubic", 2, "upsample_bicubic2d", filters.CUBIC, "by cubics"),
        ("bilinear", 2, "_upsample_bilinear2d_aa", filters.SMOOTH_LINEAR, "linearly, with antialiasing"),
        ("bicubic", 2, "_upsample_bicubic2d_aa", filters.SMOOTH_CUBIC, "by cubics, with antialiasing"),
        ("lanczos", 2, "_upsample_lanczos2d_aa", filters.LANCZOS, "by Lanczos's filter"),
    )
}


def _inner_call(
    shape: Shape,
    size: int | Shape | None,
    scale_factor: float | tuple[float, ...] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> tuple[str, dict[str, Any]]:
    """The op that a call of interpolate comes to, and its options."""
    rank, given = len(shape) - 2, scale_factor if size is None else size
    if (size is None) == (scale_factor is None) or (recompute_scale_factor and size is not None):
        raise OpError("argument", "interpolate needs either a size, or a scale_factor that it may recompute")
    values: Any = given if isinstance(given, tuple) else (given,) * rank
    if rank not in RANKS or len(values) != rank:
        raise OpError(
            "shape", f"{given} does not resize the 1 to 3 dims after the batch and channels of {shape}"
        )
    upsample = _UPSAMPLES.get((mode, rank, antialias))
    if not upsample and (mode != "area" or antialias):
        modes = [key[0] for key in _UPSAMPLES if key[1:] == (rank, antialias)] + ["area"] * (not antialias)
        raise OpError(
            "argument", f"with {rank}-d images and antialias={antialias} the modes are {modes}, not {mode!r}"
        )
    has_corners = upsample and not upsample.is_nearest
    if (align_corners is not None and not has_corners) or (align_corners and mode == "lanczos"):
        raise OpError("argument", f"mode {mode!r} does not take align_corners={align_corners}")
    if size is None and (recompute_scale_factor or not upsample):
        size = values = _scaled_sizes(shape[2:], values)
    if not upsample:
        return f"adaptive_avg_pool{rank}d", {"output_size": values}
    options = {"output_size": None, "scale_factors": values} if size is None else {"output_size": values}
    return upsample.name, options | ({"align_corners": bool(align_corners)} if has_corners else {})


def _interpolate_reference(input: Any, result_dtype: DType, **arguments: Any) -> Any:
    name, options = _inner_call(input.shape, **arguments)
    reference: Any = OPS[name].reference
    return (
        reference(input, **options)
        if arguments["mode"] == "area"
        else reference(input, result_dtype, **options)
    )


_MODES = (
    "str mode='nearest', bool? align_corners=None, bool? recompute_scale_factor=None, bool antialias=False"
)


@layer(
    f"interpolate(Tensor input, int? size=None, float? scale_factor=None, {_MODES}) -> Tensor",
    f"interpolate.lists(Tensor input, int[]? size=None, float[]? scale_factor=None, {_MODES}) -> Tensor",
    reference=_interpolate_reference,
    samples=(
        Sample(images(2), scale_factor=2),
        Sample(images(2, dtype=dtypes.float32), (3, 7), mode="bilinear", align_corners=True),
        Sample(images(1, dtype=dtypes.float64), 3, mode="area"),
    ),
    dtypes=(dtypes.uint8, *dtypes.FLOATS),
    composite=True,
    **_WEIGHING,
)
def interpolate(input: Tensor, **arguments: Any) -> Tensor:
    """A batch of images, resized to a size or by a scale_factor."""
    name, options = _inner_call(input.shape, **arguments)
    if input.dtype is dtypes.uint8 and arguments["mode"] in ("bilinear", "bicubic", "lanczos"):
        raise OpError("unsupported", "the engine filters no uint8 images; convert them with float()")
    return getattr(ops, name)(input, **options)

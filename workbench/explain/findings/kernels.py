"""The loop that each of ATen's CPU kernels runs, by the op's name. Sources are under `aten/src/ATen/native/`.

Times are nanoseconds on one core, fitted to the tuning set of `benchmarks/findings_sweep.py`. Only their
ratios count.
"""

from typing import Literal, NamedTuple

Loop = Literal[
    "elementwise",
    "sum",
    "fold",
    "one by one",
    "lines",
    "scan",
    "rows",
    "slices",
    "join",
    "images",
    "product",
    "search",
    "other",
]


class Kernel(NamedTuple):
    loop: Loop
    scalar: float  # for an element, without vectors
    vector: float | None = None  # for an element, with them; None if the kernel has none
    start: float = 1.0  # for each inner loop
    step_bytes: int = 64  # what one step of its vector loop takes; a shorter remainder goes without vectors
    grain: int = 32768  # it starts threads only for more elements than this
    is_buffered: bool = False  # it gathers a strided operand into a buffer, and keeps its vectors
    batch_ndim: int = 4  # of a batch of images; a sequence is pooled as an image of one row


# cpu/Loops.h: two vectors a step, if every operand is dense or one input is a constant.
ARITHMETIC = Kernel("elementwise", 0.37, 0.0)
COPY = ARITHMETIC._replace(scalar=0.3)
INNER_COPY = COPY._replace(start=1.1)  # by the kernel of `copy_` alone, as `cat` makes
TERNARY = ARITHMETIC._replace(scalar=0.53)
_BRANCHING = ARITHMETIC._replace(scalar=0.7)
COMPARISON = Kernel("elementwise", 0.38, start=1.8)
_SELECTION = Kernel("elementwise", 1.5, start=1.8)  # a branch for each element
_SIGMOID = Kernel("elementwise", 2.1, 0.25, step_bytes=128)
_COSTLY = Kernel("elementwise", 7.0, 0.5, step_bytes=128)
POWER = Kernel("elementwise", 10.0, 1.9, step_bytes=128)
INTEGER_DIVISION = Kernel("elementwise", 2.0)
# cpu/UnaryOpsKernel.cpp: one call of a maths library for each inner loop.
_LIBRARY = Kernel("elementwise", 1.05, 0.72, start=28.0, step_bytes=1, grain=2048, is_buffered=True)
_ROUNDING = _LIBRARY._replace(scalar=0.45, vector=0.0, start=5.0)
# cpu/SumKernel.cpp, and `binary_kernel_reduce_vec` and `binary_kernel_reduce` in cpu/Reduce.h.
SUM = Kernel("sum", 0.16, 0.05, start=3.5, step_bytes=32)
FOLD = Kernel("fold", 4.4, 0.055, start=3.0, step_bytes=128)
INTEGER_SUM = FOLD._replace(scalar=0.4, start=1.5)
_LOGICAL_FOLD = FOLD._replace(scalar=0.6, vector=0.5)
_POSITION = Kernel("one by one", 0.8, 0.7, start=12.0)
_NORM = Kernel("one by one", 0.58, 0.07, start=3.7)
_MOMENTS = Kernel("one by one", 5.5)
# cpu/TensorCompareKernel.cpp, cpu/ReduceOpsKernel.cpp and cpu/SortingKernel.cpp.
_EXTREME = Kernel("lines", 0.65, start=9.0, grain=1)
_SCAN = Kernel("lines", 0.8, start=0.0)
_MAX_POOL = Kernel("images", 5.5, 0.3, start=18.0)
_AVERAGE_POOL = Kernel("images", 1.8, 0.2, start=7.5)
_PRODUCT = Kernel("product", 0.07)
JOIN = Kernel("join", 0.1, start=2.5)  # cpu/CatKernel.cpp

_KERNELS = {
    "copy clone to to_copy contiguous fill zero flip": COPY,
    "eq ne lt le gt ge isnan signbit logical_not logical_and logical_or logical_xor": COMPARISON,
    "index index_put index_put_impl": COMPARISON._replace(start=0.0, grain=3000),
    "addcmul addcdiv lerp": TERNARY,
    "maximum minimum clamp_min clamp_max sign sgn leaky_relu hardswish elu": _BRANCHING,
    "acosh asinh xlogy fmax fmin digamma uniform random bernoulli exponential": Kernel("elementwise", 5.0),
    "where masked_fill": _SELECTION,
    "sigmoid silu silu_backward exp2 glu": _SIGMOID,
    "gelu gelu_backward mish mish_backward softplus softplus_backward atanh sinh cosh atan2": _COSTLY,
    "pow hypot logaddexp logaddexp2 fmod remainder floor_divide normal": POWER,
    "exp expm1 log log2 log10 log1p sqrt sin cos tan tanh asin acos atan erf erfc erfinv lgamma": _LIBRARY,
    "ceil floor round trunc": _ROUNDING,
    "sum nansum mean": SUM,
    "amax amin prod": FOLD,
    "all any": _LOGICAL_FOLD,
    "argmax argmin": _POSITION,
    "norm linalg_vector_norm": _NORM,
    "var std var_mean std_mean": _MOMENTS,
    "max min aminmax": _EXTREME,
    "cumsum cumprod": _SCAN,
    "cummax cummin cummax_helper cummin_helper": Kernel("scan", 0.8),
    "topk": Kernel("lines", 0.95, start=100.0),
    "sort argsort logcumsumexp kthvalue median mode": Kernel("lines", 20.0),
    # These build no iterator for their own work.
    "softmax log_softmax safe_softmax": Kernel("rows", 4.3, 0.48, start=20.0),
    "layer_norm native_layer_norm": Kernel("other", 0.55),
    "pad reflection_pad2d replication_pad2d pixel_shuffle pixel_unshuffle": Kernel("other", 0.25),
    "nonzero": Kernel("search", 2.0),  # its iterator only counts
    # Their vectors run across the channels of a channels_last image. `scalar` is for a contiguous one.
    "max_pool2d max_pool2d_with_indices": _MAX_POOL,
    "adaptive_max_pool2d adaptive_max_pool2d_with_indices": _MAX_POOL,
    "avg_pool2d": _AVERAGE_POOL,
    "avg_pool1d": _AVERAGE_POOL._replace(batch_ndim=3),
    "adaptive_avg_pool2d": Kernel("images", 0.8, 0.2, start=4.5),
    "interpolate upsample_nearest2d upsample_bilinear2d": Kernel("images", 1.8, 0.2, start=5.0),
    "batch_norm native_batch_norm group_norm native_group_norm": Kernel("images", 0.5, 0.35, start=15.0),
    "scaled_dot_product_attention scaled_dot_product_flash_attention_for_cpu": Kernel("other", 10.0),
    "tril triu": Kernel("slices", 0.33),
    "index_select embedding": Kernel("slices", 0.3, 0.0, start=38.0),
    "cat stack": JOIN,
    "mm bmm mv dot addmm addmv addbmm baddbmm matmul linear": _PRODUCT,
    "convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d": _PRODUCT,
}
KERNELS = {name: kernel for names, kernel in _KERNELS.items() for name in names.split()}
UNKNOWN = Kernel("other", 1.0)

# cpu/PowKernel.cpp turns these into products, quotients and roots.
PLAIN_EXPONENTS: dict[object, str] = {
    0: "fill",
    1: "copy",
    0.5: "sqrt",
    2: "mul",
    3: "mul",
    -1: "div",
    -2: "div",
    -0.5: "rsqrt",
}

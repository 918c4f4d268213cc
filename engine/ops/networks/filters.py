"""The taps of each way to interpolate along one dim.

ATen finds a pixel's source at the precision of the data, so a float32 result depends on how that rounds.
The references find it so too, and do the rest at float64.
"""

from collections.abc import Callable
from math import ceil, floor, nan, pi
from typing import Any, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks.taps import ReferenceTable, Taps


class Resize(NamedTuple):
    """Of one dim."""

    old: int
    new: int
    factor: float | None  # the caller's, which may not be new / old
    align_corners: bool
    precision: DType

    @property
    def step(self) -> float:
        """How far the source moves from one pixel to the next."""
        if self.align_corners:
            return (self.old - 1) / (self.new - 1) if self.new > 1 else 0.0
        return 1 / self.factor if self.factor and self.factor > 0 else self.old / self.new


class Filter(NamedTuple):
    taps: Callable[[Resize, Device], Taps | None]
    reference: Callable[[Resize], ReferenceTable]


def _scaled(resize: Resize, device: Device, shift: float) -> Tensor:
    return (ops.arange(resize.new, device=device).to(resize.precision) + shift) * resize.step


def _reference_scaled(resize: Resize, shift: float) -> Any:
    real = resize.precision.numpy.type
    return (np.arange(resize.new) + shift).astype(real) * real(resize.step)


def _nearest(shift: float) -> Filter:
    def taps(resize: Resize, device: Device) -> Taps:
        return Taps(_scaled(resize, device, shift).to(dtypes.float32).long().clamp_max(resize.old - 1))

    def reference(resize: Resize) -> ReferenceTable:
        sources = _reference_scaled(resize, shift).astype(np.float32)
        return [[(min(floor(source), resize.old - 1), 1)] for source in sources]

    return Filter(taps, reference)


def _sources(resize: Resize, device: Device) -> Tensor:
    if resize.align_corners:
        return _scaled(resize, device, 0)
    centres = ops.arange(resize.new, device=device).to(resize.precision) + 0.5
    return ops.add(centres.new_full((), -0.5), centres, alpha=resize.step)  # rounded once


def _reference_sources(resize: Resize) -> list[float]:
    real = resize.precision.numpy.type
    if resize.align_corners:
        return _reference_scaled(resize, 0).tolist()
    return ((np.arange(resize.new) + 0.5) * float(real(resize.step)) - 0.5).astype(real).tolist()


def _column(start: int, stop: int, like: Tensor) -> Tensor:
    return ops.arange(start, stop, device=like.device).to(like.dtype).unsqueeze(1)


def _linear_taps(resize: Resize, device: Device) -> Taps | None:
    if resize.old == resize.new:
        return None
    sources = _sources(resize, device).clamp(0, resize.old - 1)
    pixels = sources.floor() + _column(0, 2, sources)
    return Taps(pixels.long().clamp_max(resize.old - 1), _tent(pixels - sources))


def _linear_reference(resize: Resize) -> ReferenceTable:
    if resize.old == resize.new:
        return [[(at, 1)] for at in range(resize.new)]
    last = resize.old - 1
    parts = (divmod(min(max(source, 0), last), 1) for source in _reference_sources(resize))
    return [[(int(left), 1 - part), (min(int(left) + 1, last), part)] for left, part in parts]


def _tent(gaps: Tensor) -> Tensor:
    return (1 - gaps.abs()).clamp_min(0)


def _keys(gaps: Tensor, a: float) -> Tensor:
    """Keys's cubic, which is 0 from 2 on."""
    x = gaps.abs().clamp_max(2)
    return ops.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, (x - 1) * (x - 2).square() * a)


def _reference_keys(gap: float, a: float) -> float:
    x = abs(gap)
    return (a + 2) * x**3 - (a + 3) * x**2 + 1 if x <= 1 else a * (x**3 - 5 * x**2 + 8 * x - 4) * (x < 2)


def _cubic_taps(resize: Resize, device: Device) -> Taps:
    sources = _sources(resize, device)
    pixels = sources.floor() + _column(-1, 3, sources)
    return Taps(pixels.long().clamp(0, resize.old - 1), _keys(pixels - sources, -0.75))


def _cubic_reference(resize: Resize) -> ReferenceTable:
    return [
        [
            (min(max(k, 0), resize.old - 1), _reference_keys(k - x, -0.75))
            for k in range(floor(x) - 1, floor(x) + 3)
        ]
        for x in _reference_sources(resize)
    ]


def _lanczos(gaps: Tensor) -> Tensor:
    x = gaps * pi
    return ops.where(gaps == 0, 1, 3 * x.sin() * (x / 3).sin() / x.square()).masked_fill(gaps.abs() >= 3, 0)


def _antialiased(
    radius: int, shape: Callable[[Tensor], Tensor], reference_shape: Callable[..., Any]
) -> Filter:
    """A filter that widens as the image shrinks, and whose weights add up to 1 within the image."""

    def taps(resize: Resize, device: Device) -> Taps | None:
        if resize.old == resize.new:
            return None
        width, centres = max(resize.step, 1), _scaled(resize, device, 0.5)
        first = (centres - radius * width + 0.5).floor().clamp_min(0)
        pixels = first + _column(0, 2 * ceil(radius * width) + 1, centres)
        outside = pixels >= (centres + radius * width + 0.5).floor().clamp_max(resize.old)
        weights = shape((pixels - centres + 0.5) / width).masked_fill(outside, 0)
        return Taps(
            pixels.long().clamp_max(resize.old - 1), (weights / weights.sum(0)).masked_fill(outside, nan)
        )

    def reference(resize: Resize) -> ReferenceTable:
        if resize.old == resize.new:
            return [[(at, 1)] for at in range(resize.new)]
        width, table = max(resize.step, 1), []
        for centre in _reference_scaled(resize, 0.5).tolist():
            start, stop = (int(centre + side * radius * width + 0.5) for side in (-1, 1))
            weights = {
                k: reference_shape((k + 0.5 - centre) / width)
                for k in range(max(start, 0), min(stop, resize.old))
            }
            total = sum(weights.values())
            table.append([(k, weight / (total or 1)) for k, weight in weights.items()])
        return table

    return Filter(taps, reference)


NEAREST, NEAREST_EXACT = _nearest(0), _nearest(0.5)
LINEAR, CUBIC = Filter(_linear_taps, _linear_reference), Filter(_cubic_taps, _cubic_reference)
SMOOTH_LINEAR = _antialiased(1, _tent, lambda gap: max(1 - abs(gap), 0))
SMOOTH_CUBIC = _antialiased(2, lambda gaps: _keys(gaps, -0.5), lambda gap: _reference_keys(gap, -0.5))
LANCZOS = _antialiased(3, _lanczos, lambda gap: np.sinc(gap) * np.sinc(gap / 3) * (abs(gap) < 3))

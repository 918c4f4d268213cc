"""The three sums of products behind every convolution: each gives one of image, weight and features.

Dims go by letter: n images, g groups, c channels of an image, o channels of the features, p positions and
k taps. The product's driver packs the windows that no strides describe as a matrix, so the work is cut into
chunks that keep those copies small.
"""

from collections.abc import Iterator
from functools import cache
from math import prod
from typing import NamedTuple

from opscope.engine.core.strides import MemoryFormat, Shape
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.launch import computes
from opscope.engine.ops.networks import direct
from opscope.engine.ops.networks.layers import ROW_MAJOR, WEIGHTED_SUM, empty
from opscope.engine.ops.networks.windows import (
    Axes,
    add_to_windows,
    canvas,
    interior,
    positions_of,
    tap_dims,
    windows_of,
    windows_on,
    with_taps,
)
from opscope.engine.ops.products.contraction import Contraction, Factor, Group, Matrices
from opscope.engine.ops.products.driver import Product

CHUNK_ELEMENTS = 1 << 21  # of packed windows
WIDE_IMAGE = 512  # positions; smaller images share a product, which packs the weight once for them all


class _Lettered(NamedTuple):
    """A view whose dims go by letter."""

    base: Tensor
    dims: dict[str, Group]
    offset: int

    @staticmethod
    def of(tensor: Tensor, letters: str, groups: int, rank: int) -> "_Lettered":
        """The tensor's dim of channels makes two, of which g is the first."""
        pairs, at = list(zip(tensor.shape, tensor.meta.strides, strict=True)), letters.index("g")
        size, stride = pairs[at]
        pairs[at : at + 1] = (groups, size // groups * stride), (size // groups, stride)
        dims = {
            letter: tuple(pairs.pop(0) for _ in range(rank if letter in "pk" else 1)) for letter in letters
        }
        return _Lettered(tensor, dims, tensor.offset)

    def part(self, cuts: "_Cuts") -> "_Lettered":
        dims, offset = dict(self.dims), self.offset
        for letter, at, start, length in cuts:
            size, stride = dims[letter][at]
            dims[letter] = (*dims[letter][:at], (min(length, size - start), stride), *dims[letter][at + 1 :])
            offset += start * stride
        return _Lettered(self.base, dims, offset)

    def view(self, letters: str, *others: "_Lettered") -> Tensor:
        """With its dims in this order. It repeats along those that only `others` have."""
        dims = {x: tuple((size, 0) for size, _ in group) for o in others for x, group in o.dims.items()}
        shape, strides = zip(*(pair for x in letters for pair in self.dims.get(x) or dims[x]), strict=True)
        return view_of(self.base, shape, strides, self.offset)


_Cuts = tuple[tuple[str, int, int, int], ...]  # a letter, which of its dims, a start and a length


@cache
def _product(batch: int, rows: int, inner: int) -> Product:
    """Of factors with so many dims in each group."""

    def grouped(factor: Factor, middle: int) -> Matrices:
        dims = tuple(zip(factor.meta.shape, factor.meta.strides, strict=True))
        return Matrices(dims[:batch], dims[batch : batch + middle], dims[batch + middle :])

    def contract(a: Factor, b: Factor) -> Contraction:
        shape = a.meta.shape[: batch + rows] + b.meta.shape[batch + inner :]
        return Contraction(grouped(a, rows), grouped(b, inner), shape, (None,) * len(shape))

    return Product("convolution", ("a", "b", "addend"), (None, None), contract)


def _multiply(
    out: _Lettered, a: _Lettered, b: _Lettered, roles: str, addend: _Lettered | None = None
) -> None:
    """`roles` has the letters of the batch, the rows, the inner dim and the columns."""
    batch, rows, inner, columns = roles.split()
    dims = a.dims | b.dims
    product = _product(*(sum(len(dims[x]) for x in letters) for letters in (batch, rows, inner)))
    factors, result = (
        (a.view(batch + rows + inner, b), b.view(batch + inner + columns, a)),
        batch + rows + columns,
    )
    if addend is None:
        product(*factors, out.view(result))
    else:
        product(*factors, out.view(result), addend.view(result, out), beta=1)


class Correlation(NamedTuple):
    """Features are the weighted sums of an image's windows. All tensors have one dtype, and elements."""

    axes: Axes
    groups: int
    memory_format: MemoryFormat

    def features(self, image: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """They may not be in `memory_format` yet."""
        if direct.suits(image, weight.shape, self.axes, self.groups):
            return direct.features(image, weight, bias, self.axes, self.groups)
        result = empty(image, (image.shape[0], weight.shape[0], *positions_of(self.axes)), self.memory_format)
        windows, filters, features = self._lettered(self._windows(image), self._packed(weight), result)
        if self._is_depthwise(weight):
            weights = filters.view("ngpk", windows)
            WEIGHTED_SUM(windows.view("ngpk"), tap_dims(self.axes), out=result, others=(weights,))
            return result if bias is None else result.add_(bias.view(-1, *[1] * len(self.axes)))
        biases = None if bias is None else _Lettered.of(bias, "go", self.groups, 0)
        for cuts in self._chunks(result, weight):
            if self.memory_format is not ROW_MAJOR:
                _multiply(features.part(cuts), windows.part(cuts), filters, "g np kc o", biases)
            else:
                roles = "ng o ck p" if self._is_wide else "g o ck np"
                _multiply(features.part(cuts), filters, windows.part(cuts), roles, biases)
        return result

    def image(self, source: Tensor, weight: Tensor) -> Tensor:
        """The gradient of the image, from that of the features. It may be a view of a padded one."""
        if back := self._reversed(source, weight.shape):
            turned = weight.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
            return direct.features(source, turned.flip(tap_dims(back)), None, back, self.groups)
        total = canvas(
            source, (source.shape[0], weight.shape[1] * self.groups), self.axes, self.memory_format
        )
        windows, filters, features = self._lettered(
            windows_on(total, self.axes), self._packed(weight), source
        )
        overlaps, is_depthwise = any(axis.overlaps for axis in self.axes), self._is_depthwise(weight)
        if overlaps or is_depthwise or any(a.positions * a.kernel < a.canvas_size for a in self.axes):
            total.zero_()
        if is_depthwise:
            factors = with_taps(source, self.axes), filters.view("ngpk", windows)
            add_to_windows(windows.view("ngpk"), self.axes, *factors)
            return interior(total, self.axes)
        is_row_major = self.memory_format is ROW_MAJOR
        roles = "g np o kc" if not is_row_major else "ng ck o p" if self._is_wide else "g ck o np"
        for cuts in self._chunks(source, weight):
            target, factors_ = windows.part(cuts), (filters, features.part(cuts))
            terms = _scratch_like(target, roles.replace(" ", "").replace("o", "")) if overlaps else target
            _multiply(terms, *(factors_ if is_row_major else factors_[::-1]), roles=roles)
            if overlaps:
                add_to_windows(target.view("ngcpk"), self.axes, terms.view("ngcpk"))
        return interior(total, self.axes)

    def weight(self, image: Tensor, source: Tensor, shape: Shape) -> Tensor:
        """The gradient of the weight, from that of the features."""
        result, rank = empty(image, shape, self.memory_format), len(self.axes)
        if direct.suits(image, shape, self.axes, self.groups):
            return direct.weight(image, source, result, self.axes, self.groups)
        windows, filters, features = self._lettered(self._windows(image), result, source)
        if self._is_depthwise(result):
            summed, others = (0, *range(2, 2 + rank)), (with_taps(source, self.axes),)
            WEIGHTED_SUM(windows.view("ngpk"), summed, out=filters.view("gk"), others=others)
            return result
        is_row_major = self.memory_format is ROW_MAJOR
        for turn, cuts in enumerate(self._chunks(source, result, singly=is_row_major and self._is_wide)):
            so_far = filters if turn else None
            if is_row_major:
                _multiply(filters, windows.part(cuts), features.part(cuts), "g ck np o", so_far)
            else:
                _multiply(filters, features.part(cuts), windows.part(cuts), "g o np kc", so_far)
        return result

    def _reversed(self, source: Tensor, shape: Shape) -> Axes | None:
        """With a stride of 1, the image's gradient is itself a correlation, along these axes."""
        back = [
            a._replace(size=a.positions, positions=a.size, padding=a.span - 1 - a.padding) for a in self.axes
        ]
        turned = (shape[1] * self.groups, shape[0] // self.groups, *shape[2:])
        fits = all(axis.stride == 1 and axis.padding >= 0 for axis in back)
        return back if fits and direct.suits(source, turned, back, self.groups) else None

    @property
    def _is_wide(self) -> bool:
        return prod(positions_of(self.axes)) >= WIDE_IMAGE

    def _is_depthwise(self, weight: Tensor) -> bool:
        """With one channel in and one out for each group, there is no matrix for BLAS to multiply."""
        return direct.is_depthwise(weight.shape, self.groups) and weight.dtype.is_floating_point

    def _windows(self, image: Tensor) -> Tensor:
        return windows_of(image, self.axes, self.memory_format)

    def _packed(self, weight: Tensor) -> Tensor:
        return weight.contiguous(memory_format=self.memory_format)

    def _lettered(self, windows: Tensor, weight: Tensor, features: Tensor) -> list[_Lettered]:
        pairs = (windows, "ngcpk"), (weight, "gock"), (features, "ngop")
        return [_Lettered.of(tensor, letters, self.groups, len(self.axes)) for tensor, letters in pairs]

    def _chunks(self, features: Tensor, weight: Tensor, *, singly: bool = False) -> Iterator[_Cuts]:
        """Several images, or some rows of one. A plan needs no chunks, and there may be very many."""
        count, positions = features.shape[0], positions_of(self.axes)
        per_image = self.groups * prod(weight.shape[1:]) * prod(positions)
        if not computes(features):
            yield ()
        elif per_image <= CHUNK_ELEMENTS:
            step = 1 if singly else _even_step(count, CHUNK_ELEMENTS // per_image)
            yield from ((("n", 0, start, step),) for start in range(0, count, step))
        else:
            at = next((at for at, size in enumerate(positions) if size > 1), 0)
            step = _even_step(positions[at], max(CHUNK_ELEMENTS * positions[at] // per_image, 1))
            for image in range(count):
                yield from (
                    (("n", 0, image, 1), ("p", at, row, step)) for row in range(0, positions[at], step)
                )


def _even_step(size: int, most: int) -> int:
    return -(-size // -(-size // most))


def _scratch_like(model: _Lettered, letters: str) -> _Lettered:
    """Dense, with its dims in this order."""
    scratch = empty(model.base, model.view(letters).shape, ROW_MAJOR)
    pairs = iter(zip(scratch.shape, scratch.meta.strides, strict=True))
    return _Lettered(scratch, {x: tuple(next(pairs) for _ in model.dims[x]) for x in letters}, 0)

"""The probes of a check that starts from an example. Those outside its contract come last."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, nan

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import ceil_div
from opscope.engine.dispatch.traits import Role
from opscope.workbench.diagnose import layouts
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.examples.dims import elements
from opscope.workbench.diagnose.examples.study import are_finite
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.probes import Dim, Probe, TensorRecipe
from opscope.workbench.diagnose.values import Values
from opscope.workbench.diagnose.variations import Variations

_OUTER_SIZES = (1, 2, 3, 5, 17, 67, 137)  # the last is more than a GPU has multiprocessors
_INNER_SIZES = (1, 2, 3, 8, 17, 32, 48, 65, 128, 200)
_LONG = (1031, 4099, 70_001)  # past the usual limits on one block
_RAGGED = (3, 5, 7, 11, 13)
_MOST_ELEMENTS = 2**20
_LARGE = 100  # exp overflows float32 at 89
_HALVES = (dtypes.float16, dtypes.bfloat16)


class ExampleVariations(Variations):
    def __init__(self, harness: Harness, claimed: Sequence[DType]) -> None:
        super().__init__(harness.description, claimed, harness.arrays, harness.request.contract)
        assert harness.description.example
        self.harness, self.example = harness, harness.description.example
        self.named_layouts = harness.request.layouts

    def starting_points(self, samples: list[Probe]) -> Iterator[Probe]:
        """Drawn values first, since a fault that they show can be shrunk freely."""
        yield samples[0]
        yield from (replace(sample, parent=samples[0]) for sample in samples[1:])

    def alternatives(self, probe: Probe) -> Iterator[Probe]:
        whole = {x: 1 << (max(probe.sizes[x], 2) - 1).bit_length() for x in probe.letters}
        for size in (0, 128) if not probe.parent else ():
            yield probe.resized(**whole | {x: max(size, whole[x]) for x in self._inner(probe)[:1]})

    def around(self, seeds: list[Probe]) -> Iterator[Probe]:
        probes = [x for x in self._all(seeds[0]) if elements(x) <= _MOST_ELEMENTS and self._is_meaningful(x)]
        return iter(sorted(probes, key=lambda probe: bool(probe.outside)))

    def _all(self, seed: Probe) -> Iterator[Probe]:
        typed = [self._retyped(seed, dtype) for dtype in self.claimed]
        yield from typed
        yield from self._layouts(seed, (*layouts.ORDINARY, layouts.HEADS_LAST))
        yield from self._grad_outputs(seed)
        yield from self._each_dim(seed)
        yield from self._numbers(seed)
        yield from self._values(seed)
        yield from self._poisoned(seed)
        for known in self.example.ranks:
            ranked = replace(seed, operands=_with_dims(seed, known), sizes=known.sizes | seed.sizes)
            rank = max(len(x.dims or ()) for x in ranked.inputs.values())
            yield (ranked := ranked.varying(seed, "rank", f"{rank}-dim tensors"))
            yield from self._layouts(ranked, (layouts.PERMUTED, layouts.CHANNELS_LAST))
        yield from self._shared(seed)
        yield from self._conjugated(seed)
        yield from self._lengths(seed)
        for probe in (x for x in typed if x is not seed):
            yield from self._layouts(probe, (layouts.TRANSPOSED,), "dtype")
            yield from self._ragged(probe)
            yield from self._lengths(probe)
            yield from self._conjugated(probe)
        yield from self._extras(seed)

    def _is_meaningful(self, probe: Probe) -> bool:
        """Repeats along a dim would undo a tensor's structure, and no kernel can write to them."""
        for name, operand in probe.operands.items():
            is_written = name in self.description.may_write
            if operand.layout.name == "expanded" and (operand.values.pattern or is_written):
                return False
        return True

    def _outside(self, probe: Probe, extra: str) -> Probe:
        is_covered = self.contract.covers(extra) or extra in self.named_layouts
        return probe if is_covered else replace(probe, outside=f"--also {extra}")

    def _inner(self, probe: Probe) -> list[str]:
        """The letters of last dims, along which a kernel usually lays its blocks."""
        shapes = [x.dims for x in probe.inputs.values() if x.dims]
        words = [dims[-1] for dims in shapes if dims[1:]] or [dims[-1] for dims in shapes]
        return probe.base_letters(words)

    def _fitted(self, letter: str, size: int) -> int:
        """The next size that the dim can have."""
        step = self.example.steps.get(letter, 1)
        size = max(size, self.example.floors.get(letter, 1))
        return size if size == 1 else ceil_div(size, step) * step

    def _grad_outputs(self, seed: Probe) -> Iterator[Probe]:
        """As `loss.backward()` and `result.sum().backward()` give them."""
        for name in self.example.form.grad_outputs:
            yield self._holding(seed, name, Values(1, 1, unusual="ones"))
            yield seed.changing(name, layout=layouts.ONE_CELL).varying(seed, "layout", f"`{name}` expanded")

    def _each_dim(self, seed: Probe) -> Iterator[Probe]:
        for letter in seed.letters:
            own = seed.sizes[letter]
            wanted = (*(_INNER_SIZES if letter in self._inner(seed) else _OUTER_SIZES), own + 1, 2 * own)
            for size in sorted({self._fitted(letter, size) for size in wanted} - {own}):
                label = f"{_dim_name(seed, letter)} of size {size:,}"
                yield seed.resized(**{letter: size}).varying(seed, "size", label)
        yield from self._ragged(seed)
        for size in (1, 16) if seed.letters[1:] else ():
            sizes = {x: self._fitted(x, size) for x in seed.letters[-3:]}
            yield (square := seed.resized(**sizes).varying(seed, "size", f"dims of size {size}"))
            yield from self._layouts(square, (layouts.TRANSPOSED,))

    def _ragged(self, seed: Probe) -> Iterator[Probe]:
        sizes = dict(zip(seed.letters, _RAGGED, strict=False)) | dict.fromkeys(self._inner(seed)[:1], 37)
        fitted = {letter: self._fitted(letter, size) for letter, size in sizes.items()}
        yield seed.resized(**fitted).varying(seed, "size", "dims of odd sizes")

    def _narrowed(self, probe: Probe, keeping: str) -> Probe:
        for letter in (x for x in probe.letters if x != keeping):
            size = min(probe.sizes[letter], self._fitted(letter, 16 if letter in self._inner(probe) else 2))
            if self._results(smaller := probe.resized(**{letter: size})):
                probe = smaller
        return probe

    def _lengths(self, seed: Probe) -> Iterator[Probe]:
        inner = self._inner(seed)
        for letter in seed.letters:
            parent, narrow = seed, self._narrowed(seed, letter)
            for size in _LONG if letter in inner[:1] else _LONG[:1] if letter in inner else (300,):
                longer = narrow.resized(**{letter: (size := self._fitted(letter, size))})
                yield (
                    parent := longer.varying(parent, "long", f"{_dim_name(seed, letter)} of size {size:,}")
                )

    def _numbers(self, seed: Probe) -> Iterator[Probe]:
        for name in (x for x in seed.options if x not in self.example.unused):
            if isinstance(own := seed.arguments[name], Dim):  # it is varied along with its dim
                continue
            others = {bool: (False, True), int: (0, 1, 2 * own), float: (0.0, 1.0, own / 2)}
            for value in (x for x in dict.fromkeys(others[type(own)]) if x != own):
                varied = seed.with_options(**{name: value}).varying(seed, "option", f"{name}={value!r}")
                first, second = self._results(varied), self._results(varied)
                if not first or not all(map(np.array_equal, first, second)):  # dropout, or NaN
                    continue
                # A window or a cap of 0 often means none at all.
                is_switch = type(own) is int and value == 0 and not name.startswith(("dim", "axis"))
                is_blank = not any(x.any() for x in first)
                yield self._outside(varied, "extreme") if is_switch or is_blank else varied

    def _results(self, probe: Probe) -> tuple[np.ndarray, ...]:
        try:
            return self.harness.reference.expect(self.harness.build(probe.forward)).expected
        except InvalidCall:
            return ()

    def _free(self, seed: Probe) -> dict[str, Values]:
        """The floats whose values have no structure."""
        inputs = {name: x.values for name, x in seed.inputs.items() if x.dtype and x.dtype.is_inexact}
        return {name: x for name, x in inputs.items() if not (x.pattern or x.is_constant)}

    def _holding(self, seed: Probe, name: str, values: Values) -> Probe:
        return seed.changing(name, values=values).varying(seed, "special", f"{values.unusual} in `{name}`")

    def _values(self, seed: Probe) -> Iterator[Probe]:
        """A tensor that has one sign in the example may have to: a variance, a decay, a probability."""
        free, ragged = self._free(seed), next(self._ragged(seed))
        yield ragged
        for position, (name, own) in enumerate(free.items()):
            reach = max(-own.low, own.high)
            is_uniform = position == 0 and 0 <= own.low < 0.25 and 0.75 < own.high <= 1  # from torch.rand
            if not (own.low < 0 < own.high or is_uniform):
                continue
            for low, high, words in (
                (-reach, -reach / 10, "only negative values"),
                (reach / 10, reach, "only positive values"),
                (-_LARGE, _LARGE, "large values"),
                (-reach / 100, reach / 100, "small values"),
            ):
                values = own._replace(low=low, high=high, unusual=words)
                yield self._holding(seed, name, values)
                if position == 0 and "negative" in words:  # the lanes past the end may hold larger ones
                    yield self._holding(ragged, name, values)
                    far = own._replace(low=-2 * _LARGE, high=-1.5 * _LARGE, unusual="large negative values")
                    yield self._holding(ragged, name, far)
            yield self._holding(seed, name, own.constant(0, "zeros"))
            masked = self._holding(seed, name, own._replace(mark=(-inf, 0.5), unusual="-inf"))
            if self._masks(masked):
                yield masked
            elif position == 0 or self.contract.covers("nonfinite"):
                yield self._outside(masked, "nonfinite")

    def _masks(self, probe: Probe) -> bool:
        """Whether -inf leaves an element out, as in a softmax, and is no mere limit of a function."""
        results, usual = self._results(probe), self._results(probe.parent) if probe.parent else ()
        if not results or not usual or not are_finite(results):
            return False
        return bool((results[0] != usual[0]).sum() > 1 or results[0].size < elements(probe) // 4)

    def _poisoned(self, probe: Probe) -> Iterator[Probe]:
        for name, operand in probe.inputs.items():
            if self.description.roles.get(name) is Role.OVERWRITTEN and operand.values.low:
                values = operand.values.constant(nan, "NaN")
                yield probe.changing(name, values=values).varying(probe, "poison", f"nan in `{name}`")

    def _shared(self, seed: Probe) -> Iterator[Probe]:
        """Two inputs may always be one tensor. An output may be an input only if the contract says so."""
        written = {*self.example.form.written, *self.description.may_write}
        free = self._free(seed)
        for probe in self._overlapping(seed):
            ((name, other),) = ((name, x.same_as) for name, x in probe.operands.items() if x.same_as)
            is_output = self.description.roles.get(name) is Role.OVERWRITTEN
            if other not in free or other in written or not (name in free or is_output):
                continue
            if is_output:
                yield self._outside(probe, "overlapping")
            elif name not in written and _have_one_sign(free[name], free[other]):
                yield probe

    def _extras(self, seed: Probe) -> Iterator[Probe]:
        if seed.dtype and seed.dtype.is_floating_point and self.arrays == "torch":
            for dtype in (x for x in (dtypes.float32, *_HALVES) if x not in self.claimed):
                if not self.harness.request.dtypes:
                    yield replace(self._retyped(seed, dtype), outside=f"--dtypes {seed.dtype},{dtype}")
        for position, (name, own) in enumerate(self._free(seed).items()):
            if position and not (self.contract.covers("nonfinite") or self.contract.covers("extreme")):
                break
            for value, words in ((nan, "NaN"), (inf, "inf")):
                marked = own._replace(mark=(value, 0.5), unusual=words)
                yield self._outside(self._holding(seed, name, marked), "nonfinite")
            for factor, words in ((1e5, "very large values"), (1e-6, "very small values")):
                yield self._outside(self._holding(seed, name, own.scaled(factor, words)), "extreme")
        for letter in seed.letters[:1]:
            empty = seed.resized(**{letter: 0}).varying(seed, "degenerate", "an empty dim")
            yield self._outside(empty, "empty")
        point = seed.respelled(dict.fromkeys(seed.letters, ())).varying(seed, "degenerate", "0-dim tensors")
        alike = [k for k, x in seed.inputs.items() if x.dims == next(iter(seed.inputs.values())).dims]
        fewer = [
            seed.changing(name, dims=dims[1:]).varying(seed, "broadcast", f"`{name}` broadcast")
            for name in alike[1:]
            if (dims := seed.operands[name].dims)
        ]
        # These are so often wrong, and so costly when they crash, that they run only when asked for.
        asked = {"0-dim": [point], "broadcast": fewer, "huge": [*self._layouts(seed, layouts.HUGE, "huge")]}
        for extra, probes in asked.items():
            yield from (x for x in probes if not self._outside(x, extra).outside)


def _have_one_sign(first: Values, second: Values) -> bool:
    return (first.low < 0, first.high > 0) == (second.low < 0, second.high > 0)


def _with_dims(seed: Probe, known: Probe) -> dict[str, TensorRecipe]:
    return {name: x._replace(dims=known.operands[name].dims) for name, x in seed.operands.items()}


def _dim_name(probe: Probe, letter: str) -> str:
    axis = next((axis for axis in probe.axes if probe.word_at(axis) == letter), None)
    return f"dim {axis.dim} of `{axis.operand}`" if axis else "a dim"

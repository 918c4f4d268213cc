"""The probes of a check: variations, one thing at a time, on calls that the kernel gets right."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import inf, nan

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.diagnose import layouts
from opscope.workbench.diagnose.contract import Contract
from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.probes import FIXED, Dim, Probe
from opscope.workbench.diagnose.values import Values

# From the most telling to the least: a fault that a commoner input shows is reported first.
GROUPS = (
    "plain", "option", "layout", "poison", "size", "long", "huge", "special", "mixed", "large", "dtype",
    "rank", "broadcast", "number", "degenerate", "shared",
)  # fmt: skip

FACTORS = ("alpha", "beta", "value")

_ROUND_VECTORS = (1, 2, 7, 8, 9, 16, 17, 33, 64, 67, 129, 257)
_LARGE = (1031, 4099, 70_001)
_LARGEST = 2**20 + 3
_LONG = (300, 4099)  # a running sum of ones stalls at 256 in bfloat16, and at 2048 in float16
_MARKS = ((nan, 0.5), (nan, 0), (nan, 1), (inf, 0.5), (-inf, 0.5), (0.0, 0.5), (-0.0, 1))
_SMALL = (1e-2, 1e-5, 1e-10)  # factors on the values
_SMALL_IN_HALVES = {dtypes.float16: _SMALL[:1], dtypes.bfloat16: _SMALL[:2]}
_TAILS = ((-16, -4), (4, 16), (-64, -16), (16, 64))  # narrow, so that no large result hides the small ones
_MOST_MAJOR = 5
_FACTOR = 33  # for two dims that must grow together


class Variations:
    def __init__(
        self, description: Description, claimed: Sequence[DType], arrays: str, contract: Contract
    ) -> None:
        self.description, self.claimed, self.arrays, self.contract = description, claimed, arrays, contract
        self._typed: dict[tuple[Probe, DType], Probe] = {}
        self.is_pointwise = description.has(Trait.ELEMENTWISE)
        self.has_tails = self.is_pointwise  # a fused function may prove to have them too

    def starting_points(self, samples: list[Probe]) -> Iterator[Probe]:
        """The samples, the first also without its options, and with factors that are no whole numbers."""
        optional = [name for name in samples[0].options if name in self.description.defaults]
        probes = [samples[0].without(*optional), *samples] if optional else list(samples)
        for probe in samples:
            if factors := [x for x in FACTORS if type(probe.arguments.get(x)) is int]:
                probes.append(probe.with_options(**{name: 1.5 + k for k, name in enumerate(factors)}))
                break
        return (self._described(probe, bare=probes[0]) for probe in probes)

    def _described(self, probe: Probe, bare: Probe) -> Probe:
        numbers = [name for name in probe.options if name in self.description.tensor_names]
        if numbers:
            return probe.labelled("number", f"a number as `{numbers[0]}`")
        if any("0" in (x.dims or ()) for x in probe.operands.values()):
            return probe.labelled("degenerate", "an empty dim")
        for name, operand in probe.inputs.items():
            if name in bare.operands and operand.dims != bare.operands[name].dims:
                if self.description.has(Trait.REDUCES, Trait.ANY_RANK):
                    return probe.labelled("rank" if operand.dims else "degenerate", _rank_label(operand.dims))
                return probe.labelled("broadcast", f"`{name}` broadcast")
        if probe.arguments == bare.arguments:
            return probe
        return probe.labelled("option", ", ".join(f"{x}={probe.given[x]!r}" for x in probe.options))

    def alternatives(self, probe: Probe) -> Iterator[Probe]:
        """Calls that a kernel may get right though it fails on this one, so that other faults can show."""
        names = list(probe.inputs)
        for first in () if self.description.op else reversed(range(1, len(names))):
            # A signature does not tell which tensors are weights, one for each column.
            yield probe.changing(*names[first:], dims=tuple(probe.letters[-1:]))
        yield probe.aligned()
        if outs := probe.operands.keys() - probe.inputs.keys():
            cleared = probe.changing(*outs, values=Values(0, 0))
            yield from (cleared, cleared.aligned())
        yield from self._ranks(probe)

    def around(self, seeds: list[Probe]) -> Iterator[Probe]:
        """The cheap and telling ones first, in case time runs out."""
        major = self._major(seeds)
        yield from (self._retyped(major[0], dtype) for dtype in self.claimed)
        for probe in seeds:
            yield from self._layouts(probe, layouts.ORDINARY if probe in major else layouts.ORDINARY[:2])
            yield from self._poisoned(probe)
        for probe in major:
            yield from self._sizes(probe, _ROUND_VECTORS if probe is major[0] else (1, 8, 17, 67))
            yield from self._degenerate(probe)
        for probe in seeds:
            yield from self._each_size(probe, () if probe in major else (64, 67))
            yield from self._paired_sizes(probe)
            yield from self._special(probe, is_thorough=probe in major)
        for probe in major[:3]:
            yield from self._layouts(probe, layouts.HUGE, "huge")
        yield from self._large(major[0], is_thorough=True)
        yield from self._dtypes(seeds, major, [dtype for dtype in self.claimed if dtype.is_half])
        for probe in major:
            yield from self._other_ranks(probe, is_thorough=probe in major[:3])
            yield from self._mixed(probe)
            yield from self._broadcast(probe)
            yield from self._overlapping(probe) if self.contract.covers("overlapping") else ()
        yield from self._dtypes(seeds, major, [dtype for dtype in self.claimed if not dtype.is_half])
        for probe in major[1:3]:
            yield from self._large(probe, is_thorough=False)

    def _dtypes(self, seeds: list[Probe], major: list[Probe], chosen: list[DType]) -> Iterator[Probe]:
        for dtype in chosen:
            for probe in seeds:
                yield from self._in_dtype(probe, dtype, is_thorough=probe in major)

    def _major(self, seeds: list[Probe]) -> list[Probe]:
        """Those that get every variation. Pointwise calls differ little, so few of them do."""
        ordinary = [x for x in seeds if x.group in ("plain", "option", "rank")] or seeds
        return ordinary[: 2 if self.is_pointwise else _MOST_MAJOR]

    def _layouts(
        self, probe: Probe, kinds: Sequence[layouts.Layout], group: str = "layout"
    ) -> Iterator[Probe]:
        for layout in kinds:
            for name in probe.operands:
                label = f"`{name}` {layout.description}"
                yield probe.changing(name, layout=layout).varying(probe, group, label)
        if layouts.TRANSPOSED in kinds and len(probe.operands) > 1:
            alike = probe.changing(*probe.operands, layout=layouts.TRANSPOSED)
            yield alike.varying(probe, group, "all operands transposed")

    def _overlapping(self, probe: Probe) -> Iterator[Probe]:
        """One tensor passed twice. Only a pointwise op may have an input for its output."""
        for (first, one), (second, other) in combinations(probe.operands.items(), 2):
            is_written = other.dims is None or self.description.output == "in-place"
            is_alike = other.dims in (None, one.dims) and other.dtype in (None, one.dtype)
            if one.dims and is_alike and (self.is_pointwise or not is_written):
                yield probe.changing(second, same_as=first).varying(
                    probe, "shared", f"`{first}` as `{second}` too"
                )

    def _conjugated(self, probe: Probe) -> Iterator[Probe]:
        for name, operand in probe.inputs.items() if self.arrays == "torch" else ():
            if operand.dtype and operand.dtype.is_complex:
                label = f"`{name}` with its conjugate bit set"
                yield probe.changing(name, is_conjugated=True).varying(probe, "layout", label)

    def _poisoned(self, probe: Probe) -> Iterator[Probe]:
        """NaN where the op must not look."""
        unread = [name for name in probe.operands if name not in probe.inputs]
        ignores_self = (
            probe.arguments.get("beta") == 0 or self.description.roles.get("self") is Role.OVERWRITTEN
        )
        for name in [*(["self"] if ignores_self else []), *unread]:
            for value in (nan, inf, 0):
                values = probe.operands[name].values.constant(value, _spoken(value) if value else "")
                yield probe.changing(name, values=values).varying(probe, "poison", f"{value} in `{name}`")

    def _each_size(self, probe: Probe, sizes: Sequence[int]) -> Iterator[Probe]:
        for letter in probe.letters:
            for size in sizes:
                yield probe.resized(**{letter: size}).varying(probe, "size", f"a dim of size {size:,}")

    def _paired_sizes(self, probe: Probe) -> Iterator[Probe]:
        """For dims of which one is a multiple of the other, as in a view."""
        for pair in combinations((x for x in probe.letters if x.startswith(FIXED)), 2):
            larger = probe.resized(**{letter: probe.sizes[letter] * _FACTOR for letter in pair})
            yield larger.varying(probe, "size", "dims of over 64")

    def _sizes(self, probe: Probe, sizes: Sequence[int]) -> Iterator[Probe]:
        yield from self._each_size(probe, sizes)
        for size in (1, 4, 32):
            square = probe.resized(**dict.fromkeys(probe.inner_letters, size))
            yield (square := square.varying(probe, "size", f"dims of size {size}"))
            yield from self._layouts(square, layouts.ORDINARY[:1])

    def _degenerate(self, probe: Probe) -> Iterator[Probe]:
        for letter in (x for x in probe.letters if not x.startswith(FIXED)):  # those may need elements
            yield probe.resized(**{letter: 0}).varying(probe, "degenerate", "an empty dim")
        if probe.letters:
            point = probe.respelled(dict.fromkeys(probe.letters, ()))
            yield (point := point.varying(probe, "degenerate", "0-dim tensors"))
            yield from self._layouts(point, [layouts.OFFSET], "degenerate")

    def _special(self, probe: Probe, *, is_thorough: bool) -> Iterator[Probe]:
        if not (probe.dtype and probe.dtype.is_floating_point and probe.letters):
            return
        # Both a vector body and a tail.
        wide = probe.resized(**{probe.letters[-1]: max(37, probe.sizes[probe.letters[-1]])})
        yield (wide := wide.varying(probe, "size", "a dim of size 37"))
        zeros = wide
        for name, operand in probe.inputs.items():
            if operand.follows:
                zeros = zeros.changing(name, values=operand.values.constant(0, "zeros"))
                for values in _special_values(operand.values, probe.dtype, is_thorough=is_thorough):
                    label = f"{values.unusual} in `{name}`"
                    yield wide.changing(name, values=values).varying(wide, "special", label)
        yield zeros.varying(wide, "special", "zeros")
        yield from self._magnitudes(wide, is_thorough=is_thorough)

    def _magnitudes(self, probe: Probe, *, is_thorough: bool) -> Iterator[Probe]:
        """Where results are small, so that a formula may cancel or be cut off: near 0, and in the tails."""
        if probe.dtype is dtypes.float64 and self.description.reference:
            return  # the user's reference has no digits to spare there
        ordinary = {name: x.values for name, x in probe.inputs.items() if x.follows}
        factors = _SMALL_IN_HALVES.get(probe.dtype or dtypes.float32, _SMALL)
        changes = [{k: x.scaled(factor, "small values") for k, x in ordinary.items()} for factor in factors]
        if is_thorough and len(ordinary) > 1 and factors == _SMALL:
            changes += [{name: values} for name, values in changes[1].items()]
        for low, high in _TAILS if self.has_tails else ():
            words = f"values from {low} to {high}"
            changes.append({k: x._replace(low=low, high=high, unusual=words) for k, x in ordinary.items()})
        for change in changes:
            varied = probe
            for name, values in change.items():
                varied = varied.changing(name, values=values)
            yield varied.varying(probe, "special", values.unusual)

    def _retyped(self, probe: Probe, dtype: DType) -> Probe:
        if probe.dtype in (None, dtype):
            return probe
        return self._typed.setdefault(
            (probe, dtype), probe.in_dtype(dtype).varying(probe, "dtype", dtype.name)
        )

    def _in_dtype(self, probe: Probe, dtype: DType, *, is_thorough: bool) -> Iterator[Probe]:
        if probe.dtype is None:
            return
        yield (typed := self._retyped(probe, dtype))
        if dtype.is_half:
            yield from self._beyond_half(typed)
        if not is_thorough:
            return
        yield from self._conjugated(typed)
        if typed is not probe:
            yield from self._layouts(typed, (layouts.TRANSPOSED, layouts.STEPPED, layouts.OFFSET), "dtype")
            yield from self._special(typed, is_thorough=False) if dtype.is_inexact else ()
            for letter in typed.letters[-1:]:
                yield typed.resized(**{letter: 67}).varying(typed, "dtype", "a dim of size 67")
        if self.description.has(Trait.REDUCES, Trait.CONTRACTS) or not self.description.op:
            yield from self._long(typed)
        if dtype in (dtypes.int32, dtypes.int64):
            yield from self._large_integers(typed)

    def _long(self, probe: Probe) -> Iterator[Probe]:
        assert probe.dtype
        positive = probe
        for name, operand in probe.inputs.items():
            if operand.values.low <= 0 < operand.values.high and self.description.accumulates:
                positive = positive.changing(name, values=operand.values._replace(low=0.5))
        for letter in probe.letters if probe.dtype.itemsize <= 4 else ():
            parent = probe
            for size in _LONG:
                narrow = positive.resized(**dict.fromkeys(probe.letters, 2) | {letter: size})
                yield (parent := narrow.varying(parent, "long", f"a dim of size {size:,}"))
        if probe.dtype is dtypes.float16 and self.description.accumulates and len(probe.inputs) == 1:
            ((name, operand),) = probe.inputs.items()
            if self.description.has(Trait.HOMOGENEOUS):
                values = operand.values._replace(low=-4e4, high=4e4, unusual="large values")
                yield probe.changing(name, values=values).varying(probe, "large", "large values")

    def _large_integers(self, probe: Probe) -> Iterator[Probe]:
        """Odd numbers that float32 cannot hold, and whose sum int32 cannot."""
        for name, operand in probe.inputs.items():
            for low in (2**24, 2**30) if operand.follows else ():
                values = operand.values._replace(low=low, high=low + 99, unusual="large integers")
                yield probe.changing(name, values=values).varying(probe, "large", "large integers")

    def _beyond_half(self, probe: Probe) -> Iterator[Probe]:
        """A number that float16 cannot hold, which PyTorch keeps in float32. NumPy would not."""
        for option in probe.options if self.arrays == "torch" else ():
            if self.description.roles.get(option) is Role.SCALE:
                small = list(probe.inputs)[-2:][0]  # a factor of what it scales
                values = probe.operands[small].values._replace(low=0.005, high=0.02)
                varied = probe.with_options(**{option: 131072.0}).changing(small, values=values)
                yield varied.varying(probe, "mixed", f"{option}=131072.0")

    def _mixed(self, probe: Probe) -> Iterator[Probe]:
        main = probe.dtype
        names = [name for name, operand in probe.operands.items() if operand.follows]
        others = (dtypes.float16, dtypes.float64, dtypes.int32, dtypes.int64)
        if main is None or len(names) < 2:
            return
        for other in (x for x in others if x in self.claimed and x is not main):
            label = f"{main} with {other}"
            for name in names:
                if name not in probe.inputs and not (other.is_inexact and self.is_pointwise):
                    continue
                yield (mixed := probe.changing(name, dtype=other).varying(probe, "mixed", label))
                if name not in probe.inputs or not self.is_pointwise:
                    continue
                yield mixed.changing(name, dims=()).varying(
                    mixed, "degenerate", f"a 0-dim {other} with {main}"
                )
                if other.is_inexact and main.is_inexact:  # values that only the wider dtype holds
                    inputs = (x for x in names if x in probe.inputs and x != name)
                    wide = name if other.itemsize > main.itemsize else next(inputs, name)
                    values = probe.operands[wide].values.scaled(1e5, "large values")
                    if wide != name or other.itemsize > main.itemsize:
                        yield mixed.changing(wide, values=values).varying(mixed, "mixed", label)

    def _ranks(self, probe: Probe) -> Iterator[Probe]:
        for first in [word for word in map(probe.word_at, probe.axes) if not word.isdigit()][:1]:
            for words in ((), ("b", first), ("b", "c", first)):
                if first not in words[:-1] and not set(words[:-1]) & set(probe.letters):
                    ranked = probe.respelled({first: words})
                    rank = max((x.dims or () for x in ranked.inputs.values()), key=len)
                    yield ranked.varying(probe, "rank" if rank else "degenerate", _rank_label(rank))

    def _other_ranks(self, probe: Probe, *, is_thorough: bool) -> Iterator[Probe]:
        for ranked in self._ranks(probe):
            yield ranked
            if is_thorough:
                yield from self._layouts(ranked, layouts.ORDINARY[:-1])
                for size in (1, 16, 37, 1031) if len(ranked.letters) == 1 else ():
                    varied = ranked.resized(**{ranked.letters[0]: size})
                    yield varied.varying(ranked, "size", f"a dim of size {size:,}")

    def _broadcast(self, probe: Probe) -> Iterator[Probe]:
        for name, operand in probe.inputs.items() if self.is_pointwise and len(probe.inputs) > 1 else ():
            dims = operand.dims or ()
            for fewer in dict.fromkeys([dims[1:], (*dims[:-1], "1"), ()]):
                yield probe.changing(name, dims=fewer).varying(probe, "broadcast", f"`{name}` broadcast")

    def _large(self, probe: Probe, *, is_thorough: bool) -> Iterator[Probe]:
        if not probe.letters:
            return
        sides = dict(zip(probe.inner_letters, (131, 67, 37), strict=False))
        yield (square := probe.resized(**sides).varying(probe, "size", "dims of over 64"))
        yield from self._layouts(square, (layouts.TRANSPOSED, layouts.STEPPED))
        for letter in reversed(probe.letters):
            parent = probe
            is_last = is_thorough and letter == probe.letters[-1]
            lengths = (*_LARGE, _LARGEST) if is_last else _LARGE
            may_be_squared = Dim(letter) in probe.arguments.values()  # as in eye(n)
            for size in lengths[:1] if may_be_squared else lengths:
                sizes = dict.fromkeys(probe.letters, 1 if size == _LARGEST else 2) | {letter: size}
                yield (parent := probe.resized(**sizes).varying(parent, "size", f"a dim of size {size:,}"))
                if is_last and size == _LARGE[-1]:
                    yield from self._layouts(parent, [layouts.TRANSPOSED])


def _special_values(ordinary: Values, dtype: DType, *, is_thorough: bool) -> Iterator[Values]:
    for value, position in _MARKS if is_thorough else _MARKS[:1]:
        yield ordinary._replace(mark=(value, position), unusual=_spoken(value))
    if not is_thorough:
        return
    for value in (nan, -inf, inf, 0.0):
        yield ordinary.constant(value, _spoken(value))
    reach = max(abs(ordinary.low), abs(ordinary.high))
    yield ordinary._replace(low=-reach, high=-reach / 10, unusual="only negative values")
    for factor in (100, 1e5) if dtype.itemsize > 2 else ():
        yield ordinary.scaled(factor, "large values")
        yield ordinary._replace(
            low=-reach * factor, high=-reach * factor / 2, unusual="large negative values"
        )


def _spoken(value: float) -> str:
    return "NaN" if value != value else f"{value}"


def _rank_label(dims: tuple[str, ...] | None) -> str:
    return f"{len(dims or ())}-dim tensors"

"""Sorting by digits and by merges, and searching what is sorted."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from opscope.engine.backends.jobs import LoopNest
from opscope.engine.backends.loops import Element, Integer, Slot, Variable, result_dtypes
from opscope.engine.backends.sweeps.form import Body, Points, Sweep, Sweeps, moved
from opscope.engine.backends.swept_jobs import (
    MOST_RANKED,
    MOST_SELECTED,
    POSITION_BITS,
    SearchJob,
    SelectionJob,
    SortJob,
)
from opscope.engine.core.dtypes import DType, int64
from opscope.engine.core.strides import ceil_div
from opscope.engine.core.words import counted
from opscope.engine.scalar.expression import Expression
from opscope.engine.scalar.value import Value

_MOST_DIGIT_BITS = 11
_GLANCE = 64  # elements
_AT_ONCE = 8  # keys, whose ranks are counted in one vector


@dataclass(frozen=True)
class _Merge:
    """A point makes one run of a line, at each level from `first_level` up to `last_level`.

    Level n merges pairs of sorted pieces of 2**n keys. No branch depends on a key.
    """

    carries: bool

    def write(self, points: Points) -> None:
        with points.rows(), points.along():
            points.let("line", points.at(0, int64).address)
            points.let("first", f"{points.column()} * run")
            points.let("end", "min(first + run, length)")
            with points.loop("level", "first_level", "last_level"):
                points.let("source", "line + (level & 1) * plane")
                points.let("target", "line + plane - (level & 1) * plane")
                points.let("width", "int64(1) << level")
                points.let("at", "first")
                with points.block("while at < end"):
                    self._find_heads(points)
                    self._merge(points)

    def _find_heads(self, points: Points) -> None:
        """The next key of each piece, once the pair's first keys, up to `at`, are merged."""
        points.let("start", "at & -(2 * width)")
        points.let("middle", "min(start + width, length)")
        points.let("stop", "min(middle + width, length)")
        points.let("left", "max(start, at + middle - stop)")
        points.let("most", "min(at, middle)")
        with points.block("while left < most"):
            points.let("guess", "(left + most) >> 1")
            ours, theirs = (
                points.load(_key("source", at)).name for at in ("guess", "middle + at - guess - 1")
            )
            points.let("is_merged", f"{ours} <= {theirs}")
            points.let("left, most", "where(is_merged, guess + 1, left), where(is_merged, most, guess)")
        points.let("right", "middle + at - left")

    def _merge(self, points: Points) -> None:
        points.let("last", "min(stop, end)")
        with points.block("while at < last"):
            # A piece that is used up is read one past its end, and that key is ignored.
            ours, theirs = (points.load(_key("source", head)).name for head in ("left", "right"))
            points.let("takes_left", f"(right >= stop) | ((left < middle) & ({ours} <= {theirs}))")
            points.copy(_key("target", "at"), Integer(f"where(takes_left, {ours}, {theirs})"))
            if self.carries:
                carried = _key("source + 2 * plane", "where(takes_left, left, right)")
                points.copy(_key("target + 2 * plane", "at"), carried)
            points.let("left, right", "left + int64(takes_left), right + 1 - int64(takes_left)")
            points.let("at", "at + 1")


@dataclass(frozen=True)
class _Radix:
    """A point sorts one run by its digits, lowest first. Its counts are on the stack: it is for a CPU."""

    carries: bool

    def write(self, points: Points) -> None:
        counts = points.array("counts", int64, 1 << _MOST_DIGIT_BITS)
        with points.rows(), points.along():
            points.let("size", f"min(run, length - {points.column()} * run)")
            points.let(
                "source", f"{points.at(0, int64).address} + {points.column()} * run * {int64.itemsize}"
            )
            points.let("target, goal", "source + plane, source + last_plane")
            points.let("sample, varying", f"{points.load(_key('source', '0')).name}, int64(0)")
            with points.loop("at", "size"):
                points.let("varying", f"varying | ({points.load(_key('source', 'at')).name} ^ sample)")
            points.let("shift, mask", "lowest_bit, (int64(1) << digit_bits) - 1")
            with points.block("while shift < 64"):
                with points.block("if (varying >> shift) & mask != 0"):
                    self._deal_out(points, counts)
                    points.let("source, target", "target, source")
                points.let("shift", "shift + digit_bits")
            with points.block("if source != goal"), points.loop("at", "size"):
                self._move(points, points.load(_key("source", "at")), "at")

    def _deal_out(self, points: Points, counts: Callable[[str], Slot]) -> None:
        def key_and_count() -> tuple[Variable, str]:
            key = points.load(_key("source", "at"))
            points.let("digit", f"(({key.name} ^ sign_bit) >> shift) & mask")
            count = points.load(counts("digit")).name
            points.copy(counts("digit"), Integer(f"{count} + 1"))
            return key, count

        with points.loop("digit", "mask + 1"):
            points.copy(counts("digit"), Integer("0"))
        with points.loop("at", "size"):
            key_and_count()
        points.let("before", "int64(0)")
        with points.loop("digit", "mask + 1"):
            count = points.load(counts("digit")).name
            points.copy(counts("digit"), Integer("before"))
            points.let("before", f"before + {count}")
        with points.loop("at", "size"):
            self._move(points, *key_and_count())

    def _move(self, points: Points, key: Variable, to: str) -> None:
        points.copy(_key("target", to), key)
        if self.carries:
            points.copy(_key("target + 2 * plane", to), _key("source + 2 * plane", "at"))


@dataclass(frozen=True)
class _Ranks:
    """A point sorts a short line with no branch: each key's place is the count of those that come before it.

    The counts are on the stack, and go up in vectors: it is for a CPU.
    """

    carries: bool

    def write(self, points: Points) -> None:
        keys, carried = (points.array(name, int64, MOST_RANKED + _AT_ONCE) for name in ("keys", "carried"))
        ranks, lanes = points.array("ranks", int64, _AT_ONCE), range(_AT_ONCE)
        with points.loop("at", MOST_RANKED + _AT_ONCE):
            points.copy(keys("at"), Integer("0"))
        with points.rows(), points.along():
            points.let("line", points.at(0, int64).address)
            with points.loop("at", "length"):
                points.copy(keys("at"), _key("line", "at"))
                if self.carries:
                    points.copy(carried("at"), _key("line + 2 * plane", "at"))
            with points.loop("first", 0, "length", _AT_ONCE):
                ours = [points.load(keys(f"first + {lane}")).name for lane in lanes]
                counts = [points.let(f"rank{lane}", "int64(0)") for lane in lanes]
                with points.loop("other", "length"):
                    theirs = points.load(keys("other")).name
                    for lane, key, count in zip(lanes, ours, counts, strict=True):
                        # Keys that carry nothing hold their positions, so no two are equal.
                        tie = f" | (({theirs} == {key}) & (other < first + {lane}))" * self.carries
                        points.let(count, f"{count} + int64(({theirs} < {key}){tie})")
                for lane, count in zip(lanes, counts, strict=True):
                    points.copy(ranks(str(lane)), Integer(count))
                with points.loop("at", "first", f"min(first + {_AT_ONCE}, length)"):
                    rank = points.load(ranks("at - first")).name
                    points.copy(_key("line + last_plane", rank), keys("at"))
                    if self.carries:
                        points.copy(_key("line + last_plane + 2 * plane", rank), carried("at"))


def _key(line: str, at: str) -> Element:
    return Element(int64, line, at)


def sorting(job: SortJob) -> Sweeps:
    (length, lines), (keys,) = job.nest.shape, job.nest.outputs
    plane = job.nest.numel * int64.itemsize
    starts = replace(keys, stride_bytes=(0, keys.stride_bytes[1]))

    def sweep(body: Body, run: int, passes: int, **numbers: int) -> Sweep:
        nest = LoopNest((ceil_div(length, run), lines), (starts,), ())
        return Sweep(
            nest, body, {"run": run, "length": length, "plane": plane, **numbers}, min(run, length) * passes
        )

    def merge(first: int, last: int) -> Sweep:
        return sweep(_Merge(job.carries), job.run, last - first, first_level=first, last_level=last)

    packing = "64 bits, with the position beside them" if job.carries else "a value and its position in one"
    facts = [("lines", f"{lines:,}, of length {length:,}"), ("keys", packing)]
    beyond = {0: (3 if job.carries else 1) * plane + int64.itemsize}
    if job.by_ranks:
        only = sweep(_Ranks(job.carries), length, job.levels or 1, last_plane=job.levels % 2 * plane)
        return Sweeps("sort by ranks", (only,), tuple(facts), beyond)
    if done := job.radix_levels:
        bits = _MOST_DIGIT_BITS if done > _MOST_DIGIT_BITS else 8
        first = sweep(
            _Radix(job.carries), 1 << done, 4, digit_bits=bits, sign_bit=-(1 << 63),
            lowest_bit=0 if job.carries else POSITION_BITS, last_plane=done % 2 * plane,
        )  # fmt: skip
        facts.append(
            (
                "digits",
                f"{bits} bits, in pieces of {min(1 << done, length):,}; one that never varies is skipped",
            )
        )
    else:
        first = merge(0, done := min(job.levels, job.run.bit_length() - 1))  # these stay inside one run
    sweeps = (first, *(merge(level, level + 1) for level in range(done, job.levels)))
    facts.append(
        ("sweeps", f"{len(sweeps)}, with {counted(job.levels - job.radix_levels, 'level')} of merges")
    )
    return Sweeps("radix sort" if job.radix_levels else "merge sort", sweeps, tuple(facts), beyond)


@dataclass(frozen=True)
class _Insertion:
    """A point keeps the least few keys of its line in order on its stack. Most others lose at a glance."""

    dtype: DType
    key: Expression
    is_dense: bool

    def write(self, points: Points) -> None:
        (key_dtype,) = result_dtypes(self.key)
        kept, glanced = (
            points.array("kept", int64, MOST_SELECTED),
            points.array("glanced", key_dtype, _GLANCE),
        )
        with points.rows(), points.along():
            points.let("places, line", f"{points.at(0, int64).address}, {points.at(1, self.dtype).address}")
            points.let("first, worst", "int64(0), int64(0)")
            with points.block("while first < length"):
                points.let(
                    "size, least", f"min(length - first, {_GLANCE}), {key_dtype}({key_dtype.bounds[1]})"
                )
                with points.loop("k", "size"):
                    key = points.value(self.key, self._element("first + k"))
                    points.copy(glanced("k"), key)
                    points.let("least", f"min(least, {key.name})")
                with points.block("if first < few or least < worst"), points.loop("k", "size"):
                    points.let("at, key", f"first + k, int64({points.load(glanced('k')).name})")
                    with points.block("if at < few or key < worst"):
                        self._insert(points, kept)
                points.let("first", "first + size")

    def _element(self, at: str) -> Element:
        if self.is_dense:
            return Element(self.dtype, "line", at)
        return Element(self.dtype, f"line + ({at}) * stride")

    def _insert(self, points: Points, kept: Callable[[str], Slot]) -> None:
        points.let("gap, stop", "min(at, few - 1), int64(0)")
        with points.block("while gap > stop"):
            before = points.load(kept("gap - 1"))
            with points.block(f"if {before.name} > key"):
                points.copy(kept("gap"), before)
                points.copy(_key("places", "gap"), _key("places", "gap - 1"))
                points.let("gap", "gap - 1")
            with points.block("else"):
                points.let("stop", "gap")
        points.copy(kept("gap"), Integer("key"))
        points.copy(_key("places", "gap"), Integer("at"))
        points.let("worst", points.load(kept("min(at, few - 1)")).name)


def selection(job: SelectionJob) -> Sweeps:
    dtype = job.nest.inputs[0].dtype
    body = _Insertion(dtype, job.key, job.stride_bytes == dtype.itemsize)
    numbers = {"length": job.length, "stride": job.stride_bytes, "few": job.few}
    facts = ("lines", f"{job.nest.numel:,}, of length {job.length:,}"), ("kept", f"the best {job.few} so far")
    beyond = {0: (job.few - 1) * int64.itemsize, 1: (job.length - 1) * job.stride_bytes}
    return Sweeps("partial insertion sort", (Sweep(job.nest, body, numbers, job.length),), facts, beyond)


@dataclass(frozen=True)
class _Search:
    result: DType
    dtype: DType
    right: bool

    def write(self, points: Points) -> None:
        with points.rows(), points.along():
            value = points.load(points.at(1, self.dtype))
            points.let("low, high", "int64(0), length")
            with points.block("while low < high"):
                points.let("guess", "(low + high) >> 1")
                element = moved(points.at(2, self.dtype), "guess * stride")
                is_before = points.value(_is_below if self.right else _is_at_most, value, element).name
                points.let(
                    "low, high", f"where({is_before}, low, guess + 1), where({is_before}, guess, high)"
                )
            points.copy(points.at(0, self.result), Integer("low"))


def _is_below(value: Value, element: Value) -> Value:
    return value.to(value.dtype.opmath) < element.to(value.dtype.opmath)


def _is_at_most(value: Value, element: Value) -> Value:
    return value.to(value.dtype.opmath) <= element.to(value.dtype.opmath)


def search(job: SearchJob) -> Sweeps:
    body = _Search(job.nest.outputs[0].dtype, job.nest.inputs[0].dtype, job.right)
    steps = job.length.bit_length()
    sweep = Sweep(job.nest, body, {"length": job.length, "stride": job.stride_bytes}, steps)
    facts = (("search", f"at most {counted(steps, 'step')} in a line of {job.length:,}"),)
    return Sweeps("binary search", (sweep,), facts, {2: (job.length - 1) * job.stride_bytes})

"""Sorting by merges, and searching what is sorted."""

from dataclasses import dataclass, replace

from opscope.engine.backends.jobs import LoopNest, SearchJob, SortJob
from opscope.engine.backends.loops import Element, Integer
from opscope.engine.backends.sweeps.form import Points, Sweep, Sweeps, moved
from opscope.engine.core.dtypes import DType, int64
from opscope.engine.core.words import counted
from opscope.engine.scalar.value import Value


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


def _key(line: str, at: str) -> Element:
    return Element(int64, line, at)


def merges(job: SortJob) -> Sweeps:
    (length, lines), (keys,) = job.nest.shape, job.nest.outputs
    run = min(job.run, length)
    nest = LoopNest((-(-length // run), lines), (replace(keys, stride_bytes=(0, keys.stride_bytes[1])),), ())
    plane = job.nest.numel * int64.itemsize
    within = min(job.levels, job.run.bit_length() - 1)  # the levels that stay inside one run
    spans = [(0, within), *((level, level + 1) for level in range(within, job.levels))]
    numbers = {"run": job.run, "length": length, "plane": plane}
    sweeps = tuple(
        Sweep(nest, _Merge(job.carries), numbers | {"first_level": a, "last_level": b}, run * (b - a))
        for a, b in spans
    )
    facts = (
        ("lines", f"{lines:,}, of length {length:,}"),
        (
            "keys",
            "64 bits, with the position beside them" if job.carries else "a value and its position in one",
        ),
        ("merges", f"{counted(job.levels, 'level')} in {counted(len(sweeps), 'sweep')}, by runs of {run:,}"),
    )
    return Sweeps("merge sort", sweeps, facts, {0: (3 if job.carries else 1) * plane + int64.itemsize})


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

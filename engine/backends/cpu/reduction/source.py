"""Source for a reduction's two kernels: one adds rows to the running totals, and one stores them.

`driver` describes their arguments. In both, `i` counts along the reduced dim and `j` across outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from opscope.engine.backends.combine import state_dtypes
from opscope.engine.backends.cpu import emit
from opscope.engine.backends.cpu.reduction import folding
from opscope.engine.backends.cpu.reduction.folding import BLOCK, Names, Writer, assign, loop, names
from opscope.engine.backends.cpu.reduction.layout import INTERLEAVED_RUN, MIN_VECTOR, Layout, Steps, steps_of
from opscope.engine.backends.jobs import ArrayRef, Combine, ReductionJob
from opscope.engine.core.dtypes import DType

_LONG_BLOCK = 2048  # where nothing is rounded, a block need only stay in the first-level cache
_LANES = INTERLEAVED_RUN // 16  # for each interleaved output, so that a lane takes 16 additions
_ROWS_AT_ONCE = 8
_CHEAP_NODES = 12  # a costlier load is not worth repeating for each of those rows


@dataclass(frozen=True)
class Variant:
    """What is compiled into the accumulating kernel."""

    across: bool
    vectorised: bool
    along_steps: Steps
    across_steps: Steps
    group: int = 1  # rows that are combined in registers before a total is touched
    whole_groups: bool = True
    columns: int = 0  # if not 0, rows of this many outputs follow one another, and are read as one long row


def variant_of(job: ReductionJob, layout: Layout) -> Variant:
    inputs, first = job.nest.inputs, len(job.nest.outputs)
    along, across = (steps_of(dims[0].stride_bytes[first:], inputs) for dims in (layout.reduced, layout.kept))
    unknown = (None,) * len(inputs)
    if layout.is_small:
        return Variant(False, False, unknown, unknown)
    dense = layout.is_interleaved and set(zip(along, across, strict=True)) == {(layout.width, 1)}
    if dense and job.combine == "sum" and job.accumulator.is_inexact:
        return Variant(False, True, (1,) * len(inputs), (0,) * len(inputs), columns=layout.width)
    if not layout.across:
        return Variant(False, True, along, unknown)
    if (rows := layout.reduced[0].size) < MIN_VECTOR:
        return Variant(True, True, along, across, rows)
    if len(emit.expanded(job.load).nodes) > _CHEAP_NODES:
        return Variant(True, True, unknown, across)
    return Variant(True, True, unknown, across, _ROWS_AT_ONCE, whole_groups=False)


def is_packed(steps: Steps, operands: Sequence[ArrayRef]) -> bool:
    """Whether every load can be a vector load."""
    return all(step is not None or operand.is_index for step, operand in zip(steps, operands, strict=True))


def accumulate_source(job: ReductionJob, layout: Layout) -> str:
    variant = variant_of(job, layout)
    kernel = _Accumulator(job, variant)
    write = kernel.interleaved if variant.columns else kernel.across if variant.across else kernel.along
    return kernel.function("accumulate", write())


def finish_source(job: ReductionJob, layout: Layout) -> str:
    outputs = job.nest.outputs
    steps = steps_of(layout.kept[0].stride_bytes[: len(outputs)], outputs)
    if not layout.across or set(steps) != {1}:  # storing is then too small a share of the work to vectorise
        steps = (None,) * len(outputs)
    kernel = _Kernel(job, outputs, (None,) * len(steps), steps)
    lines, results = kernel.writer.evaluate(job.finish, [*kernel.totals(), *kernel.elements("0")])
    for k, (operand, parts) in enumerate(zip(outputs, results, strict=True)):
        lines += emit.stores(operand.dtype, *kernel.place(k, "0"), parts)
    return kernel.function("finish", loop("j", "width", lines + ["vectorise()"] * (None not in steps)))


class _Kernel:
    def __init__(self, job: ReductionJob, operands: Sequence[ArrayRef], along: Steps, across: Steps) -> None:
        self.job = job
        self.operands = operands
        self.steps = list(zip(along, across, strict=True))
        self.wide = folding.total_dtype(job.combine, job.accumulator)
        self.state = state_dtypes(job.combine, self.wide)
        self.scalars = [f"scalar{k}" for k in range(len(job.scalars))]
        self.writer = Writer(self.scalars)

    def function(self, name: str, body: list[str]) -> str:
        """The whole kernel, with only the set-up that the body uses, so that more jobs can share it."""
        words = {
            f"{stem}{k}": f"operands[{3 * k + offset}]"
            for k in range(len(self.operands))
            for offset, stem in enumerate(("start", "along", "across"))
        }
        for k, dtype in enumerate(self.state):
            words[f"totals{k}"] = emit.pointer(dtype, f"context[{k + 1}]")
        for k, dtype in enumerate(self.job.scalars):
            words[self.scalars[k]] = emit.scalar(dtype, "ptr(context[0], int64)", k)
        text = "\n".join(body)
        set_up = [f"{word} = {value}" for word, value in words.items() if word in text]
        return "\n".join([f"def {name}(operands, context, rows, width):", *emit.indented(set_up + body), ""])

    def place(self, k: int, row: str) -> tuple[str, str]:
        return folding.place(self.operands[k].dtype, k, row, *self.steps[k])

    def elements(self, row: str) -> Names:
        return [
            (folding.address(k, row),) if operand.is_index else emit.loads(operand.dtype, *self.place(k, row))
            for k, operand in enumerate(self.operands)
        ]

    def totals(self) -> Names:
        return [emit.loads(dtype, f"totals{k}", "j") for k, dtype in enumerate(self.state)]


class _Accumulator(_Kernel):
    def __init__(self, job: ReductionJob, variant: Variant) -> None:
        super().__init__(job, job.nest.inputs, variant.along_steps, variant.across_steps)
        self.variant = variant
        self.partial = names("partial", self.state)

    def into_total(self, values: Names, dtype: DType) -> list[str]:
        lines, widened = self.writer.evaluate(folding.conversion(dtype, self.wide), values[:1])
        total = names("total", self.state)
        lines += assign(total, self.totals())
        lines += self.writer.merge(total, [*widened, *values[1:]], self.job.combine, self.wide)
        for k, (state_dtype, parts) in enumerate(zip(self.state, total, strict=True)):
            lines += emit.stores(state_dtype, f"totals{k}", "j", parts)
        return lines

    def across(self) -> list[str]:
        group = self.variant.group
        if self.variant.whole_groups:
            return self._row_groups(f"0, rows, {group}", group)
        grouped = f"rows - rows % {group}"
        return self._row_groups(f"0, {grouped}, {group}", group) + self._row_groups(f"{grouped}, rows", 1)

    def _row_groups(self, bounds: str, group: int) -> list[str]:
        job, writer = self.job, self.writer
        body = writer.set(self.partial, job.load, self.elements("i"))
        if group > 1:
            lines, values = writer.evaluate(job.load, self.elements("(i + u)"))
            body += loop(
                "u", f"1, {group}", lines + writer.merge(self.partial, values, job.combine, job.accumulator)
            )
        body += [*self.into_total(self.partial, job.accumulator), "vectorise(4)"]
        return loop("i", bounds, loop("j", "width", body))

    def interleaved(self) -> list[str]:
        """Add long rows into lanes, which is quicker than shuffling the outputs' elements apart."""
        job, writer, columns = self.job, self.writer, self.variant.columns
        count, dtype = _LANES * columns, job.accumulator
        lane = [emit.loads(dtype, "lanes", "k")]
        lines = [f"lanes = stack({emit.type_name(dtype)}, {count * len(lane[0])})"]
        lines += loop("k", str(count), writer.start(lane, "sum", dtype))
        body, values = writer.evaluate(job.load, self.elements("(first + k)"))
        body += [*writer.merge(lane, values, "sum", dtype), "vectorise(4)"]
        long_row = loop("k", f"min({count}, rows * {columns} - first)", body)
        lines += loop("first", f"0, rows * {columns}, {count}", long_row)
        body, widened = writer.evaluate(folding.conversion(dtype, self.wide), lane)
        body += writer.merge_in_any_order(self.partial, widened, "sum", self.wide)
        column = writer.start(self.partial, "sum", self.wide) + loop("k", f"j, {count}, {columns}", body)
        return lines + loop("j", "width", column + self.into_total(self.partial, self.wide))

    def along(self) -> list[str]:
        job = self.job
        packed = self.variant.vectorised and is_packed(self.variant.along_steps, self.operands)
        if packed and job.combine in ("max", "min"):
            block, body = _LONG_BLOCK, self._find_best() + self.into_total([("best",)], self.wide)
        elif packed and job.combine in ("argmax", "argmin") and _positions_rise(job):
            block, body = _LONG_BLOCK, self._find_best() + self._first_best()
            body += self.into_total(self.partial, self.wide)
        else:
            block, body = BLOCK, self._fold(packed)
        blocks = loop("first", f"0, rows, {block}", [f"last = min(first + {block}, rows)", *body])
        return loop("j", "width", blocks)

    def _fold(self, packed: bool) -> list[str]:
        job, writer = self.job, self.writer
        # Without vector lanes to spread it over, a block is too long to add in float32.
        dtype = job.accumulator if packed else self.wide
        lines, values = writer.evaluate(job.load, self.elements("i"))
        more, widened = writer.evaluate(folding.conversion(job.accumulator, dtype), values[:1])
        merge = writer.merge_in_any_order if self.variant.vectorised else writer.merge
        body = lines + more + merge(self.partial, [*widened, *values[1:]], job.combine, dtype)
        if packed and job.combine == "sum":  # more lanes mean less waiting, and less rounding in each
            body.append("vectorise(4)")
        start = writer.start(self.partial, job.combine, dtype)
        return start + loop("i", "first, last", body) + self.into_total(self.partial, dtype)

    def _find_best(self) -> list[str]:
        kind: Combine = "max" if self.job.combine.endswith("max") else "min"
        return self.writer.extreme(self.job.load, self.elements("i"), kind, "first, last")

    def _first_best(self) -> list[str]:
        """Look through the block again for where `best` first occurs, which also vectorises."""
        job, writer, none = self.job, self.writer, f"int32({_LONG_BLOCK})"
        lines, ((x,), _) = writer.evaluate(job.load, self.elements("i"))
        matches = f"({x} == best) | ({x} != {x})" if self.wide.is_inexact else f"{x} == best"
        lines += [f"found = min(found, where({matches}, offset, {none}))", "offset += int32(1)"]
        search = [f"offset, found = int32(0), {none}", *loop("i", "first, last", lines)]
        return search + writer.set(self.partial, job.load, self.elements("(first + found)"))


def _positions_rise(job: ReductionJob) -> bool:
    """Whether the first of equal elements along any dim has the lowest position."""
    node = job.load.nodes[job.load.results[1][0]]
    if node.primitive != "input":
        return False
    operand = job.nest.inputs[node.payload[0]]
    return operand.is_index and min(operand.stride_bytes) >= 0

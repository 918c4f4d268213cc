"""One call of an op's sample, made in PyTorch under the spy and planned by the engine."""

import random
import warnings
from collections import Counter
from math import prod
from typing import NamedTuple

from opscope import engine
from opscope.engine.aten.predicting import predict
from opscope.engine.core import dtypes
from opscope.engine.core.strides import MemoryFormat, extent
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.trace import tracing
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.calls import Call
from opscope.workbench.trace.observations import TracedCall
from opscope.workbench.trace.spy_reports import with_report
from tests.support import op_cases, samples
from tests.support.op_cases import convert

LAYOUTS = ("contiguous", "contiguous", "permuted", "permuted", "padded", "stepped", "expanded")
SIZES = (1, 2, 3, 4, 5, 6, 9, 12)  # no 0, at which some of PyTorch's kernels crash
SLACK = 2**15  # elements after an `out=`: tril and triu write past one whose batch dims are permuted


class Layout(NamedTuple):
    shape: tuple
    strides: tuple
    dtype: object
    like: object = None

    def __repr__(self):
        return f"<{self.dtype} {self.shape} {self.strides}>"


class Draw(NamedTuple):
    op: object
    form: Form
    args: tuple
    kwargs: dict

    def __str__(self):
        return f"{self.op.name} {self.form.name} {self.args} {self.kwargs}"


def laid_out(shape, dtype, layout, generator, like=None):
    order = list(reversed(range(len(shape))))
    if layout == "permuted" or (layout != "contiguous" and generator.random() < 0.4):
        generator.shuffle(order)
        if len(shape) == 4 and generator.random() < 0.5:
            order = [1, 3, 2, 0]
    strides, step, chosen = [0] * len(shape), 1, generator.choice(order or [0])
    for dim in order:
        step *= 2 if layout == "stepped" and dim == chosen else 1
        strides[dim] = 0 if layout == "expanded" and dim == chosen else step
        step *= max(shape[dim], 1) + (layout == "padded" and dim == chosen)
    return Layout(tuple(shape), tuple(strides), dtype, like)


def draws_of(op, count, seed, lengths=SIZES):
    """Each sample in turn, with other sizes, layouts, dtypes and forms."""
    generator = random.Random(f"{seed} {op.name}")
    for turn in range(count * len(op.samples)):
        position = turn % len(op.samples)
        sample, dtype = op.samples[position], generator.choice(op.dtypes)
        if (turn < len(op.samples) or generator.random() < 0.3) and dtypes.float32 in op.dtypes:
            dtype = dtypes.float32
        sizes = {letter: generator.choice(lengths) for letter in samples.letters_of(sample)}
        mixes = generator.random() < 0.25
        batch = generator.choices(SIZES[:4], k=generator.choice((0, 0, 1, 2)) * (turn >= len(op.samples)))

        def operand(like, sizes=sizes, dtype=dtype, mixes=mixes, batch=batch):
            own = like.dtype or (generator.choice(op.dtypes) if mixes else dtype)
            shape = (*batch * like.dims.startswith("m"), *samples.shape_of(like, sizes))
            return laid_out(shape, own, generator.choice(LAYOUTS), generator, like)

        args, kwargs = samples.map_likes(sample, operand)
        if not samples.likes_of(sample):
            kwargs = {"dtype": dtype} | kwargs
        forms = [x for x in op_cases.FORMS if x in op.forms]
        forms = [x for x in forms if op_cases.can_be_called(op_cases.Case(op, position, dtype, x, ""))]
        draw = Draw(op, generator.choice(forms) if turn >= len(op.samples) else forms[0], args, kwargs)
        if draw.form is Form.OUT:
            if not (call := planned(draw._replace(form=Form.FUNCTION))):
                continue
            layout = generator.choice(LAYOUTS[:-1])
            outs = [laid_out(x.meta.shape, x.meta.dtype, layout, generator) for x in call.results]
            if mixes and op.pointwise:
                outs = [out._replace(dtype=op_cases.wider(out.dtype)) for out in outs]
            elif mixes:
                outs = [out._replace(shape=(0,), strides=(1,)) for out in outs]
            draw = draw._replace(kwargs=kwargs | {"out": outs[0] if len(outs) == 1 else tuple(outs)})
        yield draw


def planned(draw):
    """The engine's traced call, unless it refuses."""

    def tensor(x):
        return engine.empty_strided(x.shape, x.strides, dtype=x.dtype) if isinstance(x, Layout) else x

    with engine.plan_only():
        args, kwargs = convert((draw.args, draw.kwargs), tensor)
        with tracing() as trace:
            try:
                op_cases.call_engine(draw.op, draw.form, args, kwargs)
            except engine.OpError:
                return None
    return trace.calls[-1]


def observed(torch, spy, draw):
    """What the spy saw, unless PyTorch refuses."""

    def translated(x):
        if isinstance(x, Layout):
            low, high = (x.like.low, x.like.high) if x.like else (0, 1)
            room = max(extent(x.shape, x.strides), prod(x.shape))  # some kernels ignore strides
            room += 0 if x.like else SLACK
            memory = torch.empty(room).uniform_(max(low, min(high, 0)), high)
            return memory.to(getattr(torch, x.dtype.name)).as_strided(x.shape, x.strides)
        if isinstance(x, dtypes.DType | MemoryFormat):
            return getattr(torch, x.name if isinstance(x, dtypes.DType) else x.value)
        return x

    args, kwargs = convert((draw.args, draw.kwargs), translated)
    with warnings.catch_warnings(action="ignore"):
        spy.begin_call()
        try:
            result = op_cases.call_torch(torch, draw.op, draw.form, args, kwargs)  # noqa: F841 (it must last)
        except (RuntimeError, IndexError, TypeError, ValueError):
            return None
        finally:
            spy.end_call()
    return with_report(TracedCall(Call("")), spy.report(), ())


def differences(torch, spy, draws):
    """For each draw that both libraries accept, how it differs, or None."""
    for draw in draws:
        call = planned(draw)
        if call and draw.op.has(Trait.CONTRACTS) and call.results[0].meta.dtype.is_half:
            continue  # whether oneDNN takes it depends on the processor
        if seen := call and observed(torch, spy, draw):
            yield (found := difference(call, seen)) and f"{draw}:{found}"


def difference(call, seen):
    """How a prediction departs from what was seen. Passes over one element or none do not count."""
    prediction = predict(call)
    ours, theirs = Counter(), Counter()
    for x in prediction.iterators:
        operands = tuple((op.role, op.dtype.name, op.stride_bytes) for op in x.plan.operands)
        ours[x.plan.shape, operands] += x.count
    for x in seen.iterators:
        theirs[x.shape, tuple((op.role, op.dtype, op.stride_bytes) for op in x.operands)] += x.count
    ours, theirs = ([item for item in side.items() if prod(item[0][0]) > 1] for side in (ours, theirs))
    if prediction.unknown:
        theirs = [item for item in theirs if item in ours]
    if ours != theirs:
        return "\n".join(["", *(f"  predicted {x}" for x in ours), *(f"  observed  {x}" for x in theirs)])
    hidden = sorted({x.plan.numel for x in prediction.passes if x.purpose in ("copy", "cast")} - {0, 1})
    if hidden != (sizes := sorted({prod(x.shape) for x in seen.copies})) and not prediction.unknown:
        return f" predicted hidden copies of {hidden} elements, observed {sizes}"
    return None

"""The cases of the generic op test: every sample of a record, by dtype, form and scene."""

import itertools
import random
import zlib
from typing import NamedTuple

import numpy as np

from opscope import engine
from opscope.engine.core import dtypes
from opscope.engine.dispatch import registry
from opscope.engine.dispatch.op import Form, Like
from opscope.engine.dispatch.traits import Trait
from tests.support import samples

POISON = 0x7B  # as a byte of any dtype: large, finite, and no valid bool
MARGIN = 3  # elements before and after every operand

TINY = {"m": 3, "n": 5}
VECTOR_AND_TAIL = {"m": 5, "n": 301}  # longer than the unrolled loop of a one-byte dtype
THREADS = {"m": 131, "n": 263}
OTHER_LETTERS = {"k": 19, "b": 2}


class Scene(NamedTuple):
    sizes: dict
    inputs: tuple  # layouts, dealt to the tensor arguments in turn
    out: str
    mixes_dtypes: bool = False


SCENES = {
    "contiguous": Scene(VECTOR_AND_TAIL, ("contiguous",), "contiguous"),
    "threads": Scene(THREADS, ("contiguous",), "contiguous"),
    "transposed": Scene(THREADS, ("transposed", "contiguous"), "transposed"),
    "padded": Scene(VECTOR_AND_TAIL, ("padded",), "padded"),
    "gapped": Scene(VECTOR_AND_TAIL, ("gapped", "transposed"), "gapped"),
    "expanded": Scene(TINY, ("padded", "expanded"), "transposed"),
    "mixed": Scene(VECTOR_AND_TAIL, ("contiguous", "padded"), "padded", mixes_dtypes=True),
    "single": Scene({"m": 1, "n": 1}, ("gapped",), "contiguous"),
    "empty": Scene({"m": 0, "n": 3}, ("contiguous",), "contiguous"),
}
FORMS = (Form.FUNCTION, Form.METHOD, Form.INPLACE, Form.OUT, Form.PROPERTY)


class Case(NamedTuple):
    op: object
    sample: int
    dtype: object
    form: Form
    scene: str

    def __str__(self):
        return f"{self.op.name} sample {self.sample} {self.dtype} {self.form.name} {self.scene}"


def all_cases(op):
    forms = [form for form in FORMS if form in op.forms]
    scenes = [name for name, scene in SCENES.items() if op.pointwise or not scene.mixes_dtypes]
    cases = (Case(op, *rest) for rest in itertools.product(range(len(op.samples)), op.dtypes, forms, scenes))
    return list(filter(can_be_called, cases))


def some_cases(op, count, seed):
    """A seeded choice that repeats no pair of sample and dtype until it has had them all."""
    cases = all_cases(op)
    random.Random(f"{seed} {op.name}").shuffle(cases)
    turns = {}
    ranked = [(next(turns.setdefault((c.sample, c.dtype), itertools.count())), c) for c in cases]
    return [case for _, case in sorted(ranked, key=lambda pair: pair[0])[:count]]


class GuardedArray:
    """A strided window on a buffer of its own, the rest of which is poison."""

    def __init__(self, shape, dtype, layout, values=None):
        self.shape, self.dtype = tuple(shape), dtype
        self.strides = _strides(self.shape, layout)
        extent = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, self.strides, strict=True))
        self.before = np.full((extent + 2 * MARGIN) * dtype.itemsize, POISON, np.uint8)
        if values is not None:
            self.window(self.before)[...] = values

    def window(self, buffer):
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype.numpy, buffer, MARGIN * self.dtype.itemsize, strides)

    def for_engine(self):
        self.buffer = self.before.copy()
        return engine.from_numpy(self.buffer.view(self.dtype.numpy)).as_strided(
            self.shape, self.strides, MARGIN
        )

    def for_torch(self, torch):
        flat = torch.tensor(self.before).view(getattr(torch, self.dtype.name))
        return flat.as_strided(self.shape, self.strides, MARGIN)

    def is_intact(self, *, but_for_window):
        """Whether the engine left its copy as it was."""
        after = self.buffer.copy()
        if but_for_window:
            self.window(after)[...] = self.window(self.before)
        return np.array_equal(after, self.before)


def _strides(shape, layout):
    order = range(len(shape)) if layout == "transposed" else reversed(range(len(shape)))
    strides, step = [0] * len(shape), 2 if layout == "gapped" else 1
    for dim in order:
        strides[dim] = step
        step = step * max(shape[dim], 1) + (3 if layout in ("padded", "gapped") else 0)
    if layout == "expanded" and shape:
        strides[-1] = 0
    return tuple(strides)


def operands_of(case, draw=0):
    """The args and kwargs of a case, with a `GuardedArray` for each tensor. Draws differ in values alone."""
    scene, sample = SCENES[case.scene], case.op.samples[case.sample]
    generator = np.random.default_rng(zlib.crc32(str(case).encode()))
    others = case.op.dtypes[generator.integers(len(case.op.dtypes))] if scene.mixes_dtypes else case.dtype
    generator = generator.spawn(draw)[-1] if draw else generator
    layouts, dealt = itertools.cycle(scene.inputs), itertools.chain([case.dtype], itertools.repeat(others))
    # A long reduction over special values is NaN throughout, which would check nothing.
    special = 0.15 if case.op.family not in ("reduction", "product") else 0.001 * (case.scene == "padded")
    if case.op.family == "network" and case.op.tolerance_ulp:
        special = 0  # libraries disagree on whether a weight of 0 meets an infinity
    if case.op.has(Trait.RANDOM):
        special = 0  # they are no weights to draw by
    if case.dtype.is_complex or others.is_complex:
        special = 0  # libraries disagree on which parts of a complex infinity are NaN

    def operand(like):
        dtype = like.dtype or next(dealt)
        values = samples.draw(like, dtype, OTHER_LETTERS | scene.sizes, generator, special)
        return GuardedArray(values.shape, dtype, next(layouts), values)

    args, kwargs = samples.map_likes(sample, operand)
    if not samples.likes_of(sample):  # a factory
        kwargs = {"dtype": case.dtype} | kwargs
    return args, kwargs


def convert(value, function):
    """`value` with `function` applied to every item, however deep in lists, tuples and dicts."""
    if isinstance(value, dict):
        return {name: convert(item, function) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(convert(item, function) for item in value)
    return function(value)


def wider(dtype):
    return dtypes.complex128 if dtype.is_complex else dtypes.float64


def call_engine(op, form, args, kwargs):
    if form is Form.PROPERTY:
        return getattr(args[0], op.name)
    if form in (Form.FUNCTION, Form.OUT):
        return registry.FUNCTIONS[op.name](*args, **kwargs)
    return _call_method(op, form, args, kwargs)


def torch_has(torch, op):
    return _torch_function(torch, op) is not None or hasattr(torch.Tensor, op.name)


def call_torch(torch, op, form, args, kwargs):
    if form is Form.PROPERTY:
        return getattr(args[0], op.name)
    if form in (Form.FUNCTION, Form.OUT) or not hasattr(torch.Tensor, op.name + "_" * (form is Form.INPLACE)):
        return _torch_function(torch, op)(*args, **kwargs)
    return _call_method(op, form, args, kwargs)


def _torch_function(torch, op):
    if op.functional_name:
        return getattr(torch.nn.functional, op.functional_name)
    if op.name.startswith("linalg_"):
        return getattr(torch.linalg, op.name.removeprefix("linalg_"))
    spaces, name = (torch, torch.nn.functional, torch.ops.aten), op.name + "_" * (op.forms is Form.INPLACE)
    found = (getattr(space, name) for space in spaces if hasattr(space, name))
    return next(itertools.chain(found, (getattr(torch.ops.aten, x) for x in op.aten_names)), None)


def receiver_position(op):
    """`a.where(condition, b)` is `where(condition, a, b)`."""
    names = [argument.name for argument in engine.parse_schema(op.schemas[0]).arguments]
    return names.index("self") if "self" in names else 0


def _call_method(op, form, args, kwargs):
    others = list(args)
    receiver = others.pop(receiver_position(op))
    return getattr(receiver, op.name + "_" * (form is Form.INPLACE))(*others, **kwargs)


def can_be_called(case):
    """A method needs a tensor to be called on."""
    if case.form in (Form.FUNCTION, Form.OUT):
        return True
    return isinstance(case.op.samples[case.sample].args[receiver_position(case.op)], Like)


def first_form(op):
    return next(form for form in FORMS if form in op.forms)

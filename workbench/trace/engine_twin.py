"""One of PyTorch's calls, made on the engine too, from the same bytes."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import array_at
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.storage import Storage
from opscope.engine.core.strides import MemoryFormat, extent
from opscope.engine.core.tensor import Tensor, flipped
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.engine.dispatch.traits import Trait
from opscope.workbench import language
from opscope.workbench.accuracy.floats import Array
from opscope.workbench.calls import Call, Symbol, TensorSpec
from opscope.workbench.compare.conversions import contents_of, storage_key
from opscope.workbench.compare.lockstep import with_tensors
from opscope.workbench.language.source import Source
from opscope.workbench.trace.describing import Description, Schema
from opscope.workbench.trace.foreach import split_lists
from opscope.workbench.trace.operands import dtype_of
from opscope.workbench.trace.programs import check_plain, in_public_terms, spelling_of

_CONSTANTS: dict[str, object] = {**dtypes.BY_NAME, **{format_.value: format_ for format_ in MemoryFormat}}
_NO_TEXT = Source("").span_at(0, 0)


class Twin:
    """Made before PyTorch's call, which may overwrite its operands. Raises OpError if the engine lacks it."""

    def __init__(self, torch: Any, schema: Schema, args: Any, kwargs: Any) -> None:
        description = Description(torch)
        positional, keywords = map(description.arguments, schema.named(args, kwargs))
        self.originals = {spec: tensor for tensor, spec in description.tensors}
        self.names = {spec: name for name, spec in Call(schema.op, positional, keywords).operands.items()}
        self._sharers: defaultdict[int, list[TensorSpec]] = defaultdict(list)
        for spec in self.originals:
            self._sharers[spec.storage].append(spec)
        self.is_foreach = schema.is_foreach
        parts = split_lists(positional, keywords) if schema.is_foreach else [(positional, keywords)]
        calls = [in_public_terms(Call(schema.op, *part)) for part in parts]
        spellings = [spelling_of(call) for call in calls]
        for spec in self.originals:
            check_plain(spec)
        op = SPELLINGS.get(calls[0].op) if calls else None
        needs_values = not (op and op.has(Trait.VIEWS) and not op.has(Trait.MAY_COPY))
        self._spans = {number: self._span(number, needs_values) for number in self._sharers}
        self._before = {number: self._copied(number) for number in self._spans}
        self._working = {number: storage.lazy_clone() for number, storage in self._before.items()}
        self.operands = {spec: self._tensor(spec, self._working) for spec in self.originals}
        self.calls = [self._fitted(call, *spelling) for call, spelling in zip(calls, spellings, strict=True)]

    def as_before(self, call: language.Call) -> language.Call:
        """One of `calls`, on operands that nothing has written."""
        return with_tensors(call, lambda tensor: self._untouched[id(tensor)])

    @cached_property
    def _untouched(self) -> dict[int, Tensor]:
        return {id(x): self._tensor(spec, self._before) for spec, x in self.operands.items()}

    @cached_property
    def written(self) -> set[int]:
        """Once both have run: the storages that either has changed, whatever the schema says."""
        return {
            number
            for number, span in self._spans.items()
            if self._working[number].owner is not (before := self._before[number]).owner
            or not np.array_equal(self._their_bytes(number)[span], _bytes(before)[span])
        }

    @cached_property
    def storage_numbers(self) -> dict[int, int]:
        """By the `storage_key` of either side's operands."""
        return {storage_key(x): spec.storage for spec, x in (*self.operands.items(), *self.originals.items())}

    def _span(self, number: int, needs_values: bool) -> slice:
        """In bytes. A batch may be a small part of a data set's storage."""
        bounds = [
            (x.offset + reach) * dtype_of(x).itemsize
            for x in self._sharers[number]
            if all(x.shape) and needs_values
            for reach in (0, extent(x.shape, x.strides))
        ]
        return slice(min(bounds, default=0), max(bounds, default=0))

    def _their_bytes(self, number: int) -> Array:
        return contents_of(self.originals[self._sharers[number][0]]).memory

    def _copied(self, number: int) -> Storage:
        theirs, span = self._their_bytes(number), self._spans[number]
        storage = Storage.allocate(CPU, theirs.size)
        _bytes(storage)[span] = theirs[span]
        return storage

    def _tensor(self, spec: TensorSpec, storages: dict[int, Storage]) -> Tensor:
        meta, storage = tensor_meta(spec.shape, spec.strides, dtype_of(spec), CPU), storages[spec.storage]
        if meta.numel and spec.offset * meta.dtype.itemsize + meta.extent_bytes > storage.nbytes:
            raise OpError("limit", "an operand's storage was freed")
        flips = contents_of(self.originals[spec]).flips if spec.kind else 0
        return flipped(Tensor(storage, meta, spec.offset), flips)

    def _fitted(self, call: Call, kind: Any, name: str, options: dict[str, Any]) -> language.Call:
        """With as many arguments by position as the engine's schemas allow."""
        values = {key: self._value(value) for key, value in call.arguments.items()}
        refusals = []
        for count in range(len(call.args), 0, -1) or [0]:
            args, kwargs = tuple(values.values())[:count], dict(list(values.items())[count:])
            fitted = language.Call(language.EngineBackend(), kind, name, args, kwargs, _NO_TEXT)
            try:
                if op := fitted.op:
                    bound = {k: x for k, x in kwargs.items() if k != "out" or Form.OUT not in op.forms}
                    bind(op, args, bound, as_method=kind == "method")
            except OpError as error:
                refusals.append(error)
            else:
                return replace(fitted, kwargs=kwargs | options)
        raise OpError("unsupported", f"the engine's {refusals[0]}")

    def _value(self, value: Any) -> Any:
        match value:
            case TensorSpec():
                return self.operands[value]
            case Symbol(text) if (name := text.removeprefix("torch.")) in _CONSTANTS:
                return _CONSTANTS[name]
            case Symbol(text):
                raise OpError("unsupported", f"the engine has no {text.strip('<>')}")
            case tuple():
                return tuple(map(self._value, value))
        return value


def _bytes(storage: Storage) -> Array:
    return array_at(storage.address, storage.owner, dtypes.uint8, (storage.nbytes,), (1,), writable=True)

"""The spy's report on one call, with the call's own names and numbers in place of addresses."""

from dataclasses import replace
from typing import NamedTuple

import msgspec

from opscope.workbench.calls import Call, TensorSpec
from opscope.workbench.trace.observations import HiddenCopy, IteratorOperand, ObservedIterator, TracedCall

# These mirror `Json::write` in spy.cpp, field for field.


class _Tensor(NamedTuple):
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    storage: int
    device: str
    identity: int
    is_number: bool


class _BuiltOperand(NamedTuple):
    role: str
    dtype: str | None
    stride_bytes: tuple[int, ...]
    tensor: _Tensor | None


class _Iterator(NamedTuple):
    path: tuple[str, ...]
    repeats: int
    is_cast: bool
    flags: tuple[str, ...]
    static_shape: tuple[int, ...] | None
    static_dtype: str | None
    default_dtype: str
    outputs: int
    given: tuple[_Tensor | None, ...]
    is_built: bool
    shape: tuple[int, ...]
    common_dtype: str | None
    built: tuple[_BuiltOperand, ...]


class _Copy(NamedTuple):
    path: tuple[str, ...]
    repeats: int
    target: _Tensor
    source: _Tensor


class _Report(NamedTuple):
    running: tuple[str, ...]
    iterators: tuple[_Iterator, ...]
    iterators_dropped: int
    copies: tuple[_Copy, ...]


_DECODER = msgspec.json.Decoder(_Report)


def with_report(traced: TracedCall, text: str, storage_addresses: tuple[int, ...]) -> TracedCall:
    report = _DECODER.decode(text)
    running = aten_ops(report.running)
    if running[-1:] == (traced.call.op,):
        running = running[:-1]
    names = _Names(traced.call, storage_addresses, report.copies)
    return replace(
        traced,
        outer=running,
        iterators=tuple(_iterator(iterator, names) for iterator in report.iterators),
        iterators_dropped=report.iterators_dropped,
        copies=tuple(_hidden_copy(copy, names) for copy in report.copies),
    )


def aten_ops(ranges: tuple[str, ...]) -> tuple[str, ...]:
    """The profiler's ranges also stand for modes and autograd nodes."""
    return tuple(name.removeprefix("aten::") for name in ranges if name.startswith("aten::"))


class _Names:
    """What to call the tensors that one call's kernels saw."""

    def __init__(self, call: Call, addresses: tuple[int, ...], copies: tuple[_Copy, ...]) -> None:
        self._numbers = {address: number for number, address in enumerate(addresses)}
        self._known: dict[int, list[tuple[str, TensorSpec]]] = {}
        for name, spec in (call.operands | call.named_results).items():
            self._known.setdefault(spec.storage, []).append((name, spec))
        scalars = [name for name, value in call.args.items() if isinstance(value, int | float | complex)]
        self._number_name = scalars[0] if len(scalars) == 1 else "number"
        self._temporaries: dict[int, str] = {}
        for copy in copies:
            if self.is_temporary(copy.target):
                self._temporaries.setdefault(copy.target.storage, f"copy of {self.owner(copy.source)}")

    def spec(self, tensor: _Tensor) -> TensorSpec:
        number = self._numbers.setdefault(tensor.storage, len(self._numbers))
        return TensorSpec(tensor.dtype, tensor.shape, tensor.strides, tensor.offset, number, tensor.device)

    def is_temporary(self, tensor: _Tensor) -> bool:
        return self.spec(tensor).storage not in self._known

    def owner(self, tensor: _Tensor) -> str:
        """The argument or result whose memory it uses."""
        if tensor.is_number:
            return self._number_name
        if self.is_temporary(tensor):
            return self._temporaries.setdefault(tensor.storage, f"temporary {len(self._temporaries) + 1}")
        return self._exact(tensor) or self._known[self.spec(tensor).storage][0][0]

    def label(self, tensor: _Tensor) -> str:
        is_view = not self.is_temporary(tensor) and not self._exact(tensor)
        return self.owner(tensor) + " (restrided)" * is_view

    def _exact(self, tensor: _Tensor) -> str | None:
        spec = self.spec(tensor)
        return next((name for name, known in self._known[spec.storage] if known[:4] == spec[:4]), None)


def _iterator(seen: _Iterator, names: _Names) -> ObservedIterator:
    identities = [tensor and tensor.identity for tensor in seen.given]
    operands = []
    for position, given in enumerate(seen.given):
        built = seen.built[position] if seen.is_built else _BuiltOperand("", None, (), given)
        tensor = built.tensor or given
        operands.append(
            IteratorOperand(
                names.label(tensor) if tensor else "result",
                names.spec(given) if given else None,
                tensor.itemsize if tensor else 0,
                identities.index(given.identity) if given else position,
                given.is_number if given else False,
                *built[:3],
            )
        )
    return ObservedIterator(
        aten_ops(seen.path),
        seen.repeats,
        seen.is_cast,
        seen.flags,
        seen.static_shape,
        seen.static_dtype,
        seen.default_dtype,
        seen.outputs,
        tuple(operands),
        seen.shape if seen.is_built else None,
        seen.common_dtype,
    )


def _hidden_copy(copy: _Copy, names: _Names) -> HiddenCopy:
    lasting = [end for end in (copy.source, copy.target) if not names.is_temporary(end)]
    label = names.owner(lasting[0]) if lasting else ""
    source, target = names.spec(copy.source), names.spec(copy.target)
    return HiddenCopy(aten_ops(copy.path), copy.repeats, target.shape, label, source, target)

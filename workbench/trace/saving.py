"""A call's real operands and results, as .npy files that are named after their contents."""

import io
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any

from opscope.engine.core.strides import extent
from opscope.workbench.calls import TensorSpec, span_of
from opscope.workbench.hosting.tensors import copied_to_numpy
from opscope.workbench.trace.describing import Description, Schema
from opscope.workbench.trace.foreach import split_lists
from opscope.workbench.trace.observations import SavedValues

_MOST_REPEATS = 2**26  # elements that an expanded result may have beyond those in memory


class ValueSaver:
    """Made before the call, which may overwrite its operands."""

    def __init__(self, torch: Any, folder: Path, schema: Schema, args: Any, kwargs: Any) -> None:
        self._torch, self._folder, self._is_foreach = torch, folder, schema.is_foreach
        self._first = args[0] if args else ()  # what an in-place foreach op gives
        named = schema.named(args, kwargs)
        parts = split_lists(*named) if schema.is_foreach else [named]
        self._storages = [self._save_storages(positional | keywords) for positional, keywords in parts]

    def with_results(self, outcome: Any) -> tuple[SavedValues, ...]:
        outcomes = (self._first if outcome is None else outcome) if self._is_foreach else [outcome]
        return tuple(map(SavedValues, self._storages, map(self._save_results, outcomes)))

    def _save_results(self, outcome: Any) -> tuple[str, ...]:
        described = Description(self._torch)
        described.results(outcome)
        if any(
            _unsavable(x, spec) or x.numel() > extent(spec.shape, spec.strides) + _MOST_REPEATS
            for x, spec in described.tensors
        ):
            return ()
        return tuple(self._save(x) for x, _ in described.tensors)

    def _save_storages(self, arguments: dict[str, Any]) -> tuple[str, ...]:
        """The part of each storage that the operands reach."""
        described = Description(self._torch)
        described.arguments(arguments)
        if any(_unsavable(*pair) for pair in described.tensors):
            return ()
        names = []
        for number in described.addresses.values():
            tensors, specs = zip(
                *(pair for pair in described.tensors if pair[1].storage == number), strict=True
            )
            span = span_of(spec for spec in specs if spec.dtype == specs[0].dtype)
            names.append(self._save(tensors[0].detach().as_strided((len(span),), (1,), span.start)))
        return tuple(names)

    def _save(self, tensor: Any) -> str:
        is_narrow = tensor.dtype is self._torch.bfloat16 or "float8" in str(tensor.dtype)
        try:
            array = copied_to_numpy(self._torch, tensor, self._torch.float32 if is_narrow else tensor.dtype)
        except TypeError:
            return ""  # NumPy lacks this dtype
        data = io.BytesIO()
        import_module("numpy").save(data, array)
        name = f"{sha256(data.getbuffer()).hexdigest()[:16]}.npy"
        (self._folder / name).write_bytes(data.getbuffer())
        return name


def _unsavable(tensor: Any, spec: TensorSpec) -> bool:
    if spec.kind or spec.device == "meta" or spec.dtype.startswith("q"):
        return True
    # FSDP frees a storage under its tensors.
    return bool(span_of([spec]).stop * tensor.itemsize > tensor.untyped_storage().nbytes() and tensor.numel())

"""A program's call as the plain data that a traced call is too."""

from typing import Any

from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.dispatch.trace import OpCall, TensorInfo
from opscope.workbench.calls import Call, Site, Symbol, TensorSpec


def described(call: OpCall) -> Call:
    storages: dict[int, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, TensorInfo):
            meta, storage = value.meta, storages.setdefault(value.storage_id, len(storages))
            return TensorSpec(
                meta.dtype.name, meta.shape, meta.strides, value.offset, storage, meta.device.type
            )
        if isinstance(value, tuple | list):
            return tuple(map(plain, value))
        return value if isinstance(value, int | float | complex | str | None) else _symbol(value)

    span = call.position
    file, line = (span.source.origin, span.line) if span else ("", 0)
    site = Site(file, line, "backward" if call.is_backward else "forward")
    arguments = {name: plain(value) for name, value in call.arguments.items()}
    return Call(call.spelling, arguments, results=plain(call.results), site=site)


def _symbol(value: object) -> Symbol:
    return Symbol(f"torch.{value}" if isinstance(value, DType | MemoryFormat) else str(value))

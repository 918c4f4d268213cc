"""Results that are views in PyTorch and copies on the engine, such as a conjugate.

That makes no difference until one of the two tensors is written and the other is then used.
"""

import weakref
from dataclasses import dataclass, replace

from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor
from opscope.workbench.accuracy.floats import mismatches
from opscope.workbench.compare.call_diff import quoted
from opscope.workbench.compare.conversions import Copier, contents_of, overwrite
from opscope.workbench.compare.diff_report import CallDiff, Mismatch
from opscope.workbench.compare.lockstep import operands_of, run_call
from opscope.workbench.language import Call


@dataclass
class _Link:
    call: Call
    source: Tensor
    copy: Tensor


class LazyViews:
    def __init__(self) -> None:
        self._links: list[_Link] = []
        self._stale: weakref.WeakKeyDictionary[Storage, tuple[CallDiff, str]] = weakref.WeakKeyDictionary()

    def add(self, call: Call, copy: Tensor) -> None:
        if (source := operands_of(call)[0]).storage is not copy.storage:
            self._links.append(_Link(call, source.detach(), copy.detach()))

    def after_write(self, written: list[Tensor], diff: CallDiff) -> None:
        """Pass the write on from link to link, in copies of the tensors, as far as it changes anything."""
        on_torch, reached = Copier("engine"), [tensor.storage for tensor in written]
        for storage in reached:
            for link in self._links:
                for changed, other in ((link.source, link.copy), (link.copy, link.source)):
                    if changed.storage is not storage:
                        continue
                    # A conjugate is its own inverse.
                    now = run_call(replace(link.call, args=(on_torch(changed),), kwargs={}))
                    values, held = contents_of(now).values, contents_of(on_torch(other))
                    if values.shape != held.shape or not mismatches(held.values, values).any():
                        continue
                    held.over(memory := held.memory.copy())[...] = values
                    overwrite(on_torch(other), memory)
                    reached += [other.storage] * (other.storage not in reached)
                    whose = "it" if other is link.copy else "its input"
                    message = f"{quoted(link.call)} is a view on torch, so this write changes {whose} too"
                    self._stale.setdefault(other.storage, (diff, f"{message}; here it is a copy"))

    def use(self, tensors: list[Tensor]) -> None:
        """Blame the write that any of these has missed."""
        for tensor in tensors:
            if missed := self._stale.pop(tensor.storage, None):
                missed[0].mismatches.append(Mismatch("aliasing", missed[1]))

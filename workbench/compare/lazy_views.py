"""Results that are views in PyTorch and copies on the engine, such as a conjugate.

That makes no difference until one of the two tensors is written and the other is then used.
"""

import weakref
from dataclasses import dataclass, replace

from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor
from opscope.workbench.accuracy.floats import mismatches
from opscope.workbench.compare.call_diff import quoted
from opscope.workbench.compare.conversions import contents_of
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
        for link in self._links:
            for changed, other in ((link.source, link.copy), (link.copy, link.source)):
                if not any(tensor.storage is changed.storage for tensor in written):
                    continue
                now = run_call(replace(link.call, args=(link.source,), kwargs={}))
                if mismatches(contents_of(link.copy).values, contents_of(now).values).any():
                    whose = "it" if other is link.copy else "its input"
                    message = f"{quoted(link.call)} is a view on torch, so this write changes {whose} too"
                    self._stale.setdefault(other.storage, (diff, f"{message}; here it is a copy"))

    def use(self, tensors: list[Tensor]) -> None:
        """Blame the write that any of these has missed."""
        for tensor in tensors:
            if missed := self._stale.pop(tensor.storage, None):
                missed[0].mismatches.append(Mismatch("aliasing", missed[1]))

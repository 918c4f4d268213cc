"""What a trace holds: only what was seen. Plans and rankings are worked out from it afresh.

These fields are the `.trace` format. A new one needs a default, and none may be renamed.
"""

from dataclasses import dataclass, field
from typing import Literal

from opscope.workbench.calls import Call, Site, TensorSpec
from opscope.workbench.children import Ending
from opscope.workbench.trace.numerics.records import Numerics, Origin, OwnError, Risk


@dataclass(frozen=True)
class IteratorOperand:
    label: str
    given: TensorSpec | None  # None for an output that the iterator allocates
    itemsize: int
    identity: int  # equal for operands that are the very same tensor
    is_number: bool
    # As ATen left it:
    role: str = ""
    dtype: str | None = None
    stride_bytes: tuple[int, ...] = ()


@dataclass(frozen=True)
class ObservedIterator:
    path: tuple[str, ...]  # the inner ops that led to it, outermost first
    count: int  # how often one call built its like
    is_cast: bool  # it fills a cast temporary of the next iterator
    flags: tuple[str, ...]  # those of its config that are set
    static_shape: tuple[int, ...] | None
    static_dtype: str | None
    default_dtype: str
    outputs: int
    operands: tuple[IteratorOperand, ...]
    # As ATen left it:
    shape: tuple[int, ...] | None  # None if it refused
    common_dtype: str | None


@dataclass(frozen=True)
class HiddenCopy:
    """A copy to or from a temporary, inside a call."""

    path: tuple[str, ...]
    count: int
    shape: tuple[int, ...]
    label: str = ""  # of the end that outlasts the call, if one does. The profiler gives no label or tensors
    source: TensorSpec | None = None
    target: TensorSpec | None = None

    @property
    def is_cast(self) -> bool:
        if self.source and self.target:
            return self.source.dtype != self.target.dtype
        return "_to_copy" in self.path


@dataclass(frozen=True)
class SavedValues:
    """Names of .npy files. A storage's file begins at the first element that an operand reaches."""

    storages: tuple[str, ...] = ()
    results: tuple[str, ...] = ()


Verdict = Literal["agrees", "mismatch", "unsupported", "not compared"]


@dataclass(frozen=True)
class Opinion:
    """What the engine made of a call."""

    verdict: Verdict
    reason: str = ""  # for the first such call
    aspect: str = ""  # of a mismatch: values, shape, dtype, strides, aliasing or refusal
    count: int = 1


@dataclass
class TracedCall:
    """The like calls from one place. All but the tally is as the first of them had it."""

    call: Call
    overload: str = ""
    caller: tuple[str, int] = ("", 0)  # the innermost line outside installed packages
    model: str = ""  # the class of the module from which the site's module path starts
    written: tuple[str, ...] = ()  # the arguments that the op writes to
    error: str = ""  # what PyTorch raised
    outer: tuple[str, ...] = ()  # the composite ops that made the call, outermost first
    iterators: tuple[ObservedIterator, ...] = ()
    iterators_dropped: int = 0
    copies: tuple[HiddenCopy, ...] = ()
    inner_calls: tuple[tuple[str, ...], ...] = ()  # from the profiler, each with the ops that led to it
    values: tuple[SavedValues, ...] = ()  # one for each tensor of a foreach op
    is_described: bool = True  # False past the limit on distinct calls: it has only an op and a site
    is_setup: bool = False
    expression: str = ""  # the source text that made a forward call
    makers: dict[str, int] = field(default_factory=dict)  # the number of the call that gave each operand
    threads: int = 0  # that PyTorch had for it
    engine: tuple[Opinion, ...] = ()  # of the repeats on which the engine did not agree
    # The tally:
    count: int = 1
    seconds: float = 0.0
    first_seconds: float = 0.0
    least_seconds: float = 0.0
    copy_seconds: float = 0.0  # the part of `seconds` that went to `copies`
    varies: bool = False  # whether a repeat had other scalars or offsets
    # With `--numerics`:
    origin: Origin | None = None  # the first run that did harm, or else the first that was not finite
    own_error: OwnError | None = None
    risk: Risk | None = None
    recomputed: int = 0  # runs
    lacks_float64: bool = False

    @property
    def is_view(self) -> bool:
        given = {spec.storage for spec in self.call.operands.values()}
        return not self.written and any(result.storage in given for result in self.call.results)

    @property
    def callers_site(self) -> Site:
        file, line = self.caller
        return self.call.site._replace(file=file, line=line, module=None)


@dataclass(frozen=True)
class Trial:
    """A call, timed in PyTorch after the run on made-up operands: as it is, and with a change."""

    call: int  # its number
    change: str
    seconds: float
    changed_seconds: float
    copy_seconds: float = 0.0  # to convert the operand that the changed call takes


@dataclass
class Conditions:
    """How the run was watched."""

    torch: str = ""  # its version; empty if the script never imported it
    unobserved: str = ""  # why no iterator was observed, and how to change that
    stand_ins: tuple[str, ...] = ()  # the devices that the script asked for, and the CPU stood in for
    against_engine: bool = False  # each call was made on the engine too


@dataclass
class Trace:
    command: list[str]  # the script and its arguments; empty for a region
    ending: Ending
    seconds: float  # of the whole run, the watching included
    conditions: Conditions
    calls: list[TracedCall]  # in the order of their first appearance
    sources: dict[str, dict[int, str]] = field(default_factory=dict)  # the text of each site's line
    numerics: Numerics | None = None
    trials: list[Trial] = field(default_factory=list)

    def source_at(self, file: str, line: int) -> str:
        return self.sources.get(file, {}).get(line, "")

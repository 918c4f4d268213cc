"""What a check is asked, and what it finds."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, NamedTuple

from opscope.engine.core.meta import TensorMeta
from opscope.workbench.diagnose.contract import Contract
from opscope.workbench.diagnose.triton.sightings import DEFAULT_PROGRAMS, Location

DEFAULT_TIMEOUT_SECONDS = 8.0
DEFAULT_PROBES = 2000

ADVICE = {
    "input-strides": "Index the input by its strides, or make it contiguous first.",
    "output-strides": "Store by the output's strides, or compute into a dense buffer and copy that back.",
    "lost-write": "Copy the result back: contiguous(), reshape(), ravel() and casts may all return a copy.",
    "stride-zero": "Broadcast the operand, and step through it by its strides, which may be 0.",
    "storage-offset": "Start at the operand's first element, which need not be the start of its storage.",
    "out-of-bounds": "Mask the last block, and keep every load and store to the operand's own elements.",
    "missing-mask": "Load the lanes past the end as the identity, and mask again after they change.",
    "wrong-gradient": "Compare the backward with the derivative of the reference, term by term.",
    "overlap": "Load all that an element needs before storing it, or refuse operands that share memory.",
    "conjugate-bit": "Call resolve_conj() before taking the pointer: conj() only sets a bit.",
    "writes-input": "Compute in a temporary. contiguous() and casts may return the input itself.",
    "reads-output": "Assign to the output, or clear it first. It may hold anything on entry, NaN included.",
    "unwritten-output": "Cover every element: check the tail after the last full block, and early returns.",
    "beta-zero": "Branch on beta == 0 and skip the load, since 0 * NaN is NaN.",
    "promotion": "Compute in the promoted dtype of all operands, and cast once, at the end.",
    "narrow-accumulator": "Accumulate halves in float32 and integers in int64, and round once, at the end.",
    "index-overflow": "Compute offsets in 64 bits, widening before the multiplication by the stride.",
    "race": "Give each element to one program, or combine the programs' shares with an atomic.",
    "wrong-shape": "Derive the result's shape from broadcasting, `dim` and `keepdim`, as the op does.",
    "special-values": "Check comparisons, which are false for NaN, and steps that overflow or cancel.",
    "raises": "Handle this input, or refuse it with NotImplementedError before writing anything.",
    "crash": "Run the repro under a debugger or a sanitiser.",
    "timeout": "Check the loop's exit condition. If the kernel was only compiling, raise --timeout.",
    "unexplained": "Compare the kernel with the op on this program.",
}


class Request(NamedTuple):
    kernel: str  # FILE.py:FUNC
    like: str | None = None  # add, add_ or add.out
    arrays: str | None = None  # torch or numpy; None to tell from the kernel
    reference: str | None = None  # FILE.py:FUNC, in place of the op's own
    dtypes: tuple[str, ...] = ()  # none for the usual ones
    layouts: tuple[str, ...] = ()  # none for all
    device: str = "cpu"  # of torch tensors
    timeout: float = DEFAULT_TIMEOUT_SECONDS  # for one call
    budget: float = inf  # seconds for all probes
    programs: int = DEFAULT_PROGRAMS  # that Triton's interpreter may run in one call
    probes: int = DEFAULT_PROBES  # the most that are run
    example: str | None = None  # FILE.py:FUNC, which returns arguments for the kernel and the reference
    grad: bool = False
    contract: Contract = Contract()


@dataclass(frozen=True)
class Finding:
    cause: str
    operand: str | None  # as the schema names it
    evidence: str
    program: str  # the smallest failing call; each operand is a variable
    cells: dict[str, tuple[int, ...]] = field(default_factory=dict)  # wrong storage cells, by variable
    also: tuple[str, ...] = ()  # other operands with the same fault
    probes: int = 1  # how many failed for this cause
    repro: str = ""  # a script that needs only the kernel and its array library
    location: Location | None = None  # the line of the kernel's source, where it is known
    new_results: dict[str, TensorMeta] = field(default_factory=dict)  # of those in `cells`, as they should be

    @property
    def advice(self) -> str:
        return ADVICE[self.cause]

    @property
    def operands(self) -> tuple[str, ...]:
        return (self.operand, *self.also) if self.operand else self.also

    @property
    def title(self) -> str:
        return f"{self.cause} in {self.operand}" if self.operand else self.cause

    def to_json(self) -> dict[str, Any]:
        keys = ("cause", "operand", "evidence", "program", "advice", "also", "cells", "probes", "repro")
        return {key: getattr(self, key) for key in keys} | {
            "location": self.location and self.location._asdict()
        }


class Unsupported(NamedTuple):
    """Inputs that the kernel refused cleanly, with one message."""

    inputs: tuple[str, ...]
    message: str


class Note(NamedTuple):
    """Something that was not tested."""

    text: str
    is_gap: bool = False  # it was asked for, so the check cannot pass


@dataclass(frozen=True)
class CheckReport:
    request: Request  # with `arrays` filled in
    findings: list[Finding]  # the most telling first
    unsupported: list[Unsupported]
    dtypes: tuple[str, ...]  # that the kernel accepted
    probes: int
    skipped: dict[str, int]  # how many probes were not run, by the reason
    calls: int  # of the kernel, with those that found causes and shrank programs
    seconds: float
    coverage: dict[str, Any] = field(default_factory=dict)  # what was compared
    notes: list[Note] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)  # known ones, which do not fail the check
    starts_wrong: bool = False  # whether the call that the probes vary has wrong values already

    @property
    def verdict(self) -> Literal["passed", "failed", "inconclusive"]:
        if self.findings:
            return "failed"
        return "inconclusive" if any(note.is_gap for note in self.notes) else "passed"

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            **{
                key: getattr(self.request, key)
                for key in ("kernel", "like", "reference", "arrays", "device", "example", "grad")
            },
            "verdict": self.verdict,
            "findings": [finding.to_json() for finding in self.findings],
            "accepted": [finding.to_json() for finding in self.accepted],
            "contract": self.request.contract._asdict(),
            "unsupported": [entry._asdict() for entry in self.unsupported],
            **{key: getattr(self, key) for key in ("dtypes", "probes", "skipped", "calls", "coverage")},
            "notes": [note.text for note in self.notes],
            "seconds": round(self.seconds, 3),
        }

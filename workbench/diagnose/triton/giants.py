"""A call on contiguous tensors of over 2^31 elements, to see whether an offset wraps.

The tensors are on PyTorch's meta device, so they take no memory. Only the last program of a launch runs.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from math import prod
from typing import NamedTuple

from opscope.workbench.diagnose.causes import Diagnosis
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.memory import blank
from opscope.workbench.diagnose.probes import Probe
from opscope.workbench.diagnose.probing import Failure
from opscope.workbench.diagnose.process import Ended
from opscope.workbench.diagnose.report import Note
from opscope.workbench.diagnose.trials import Symptom, Trial
from opscope.workbench.diagnose.triton.directing import operand_of

GIANT = 2**31  # elements
_ROW = 4096  # a usual hidden size
_MARGIN = 512  # a part in so many more, so that the whole of the last block lies beyond


class Outcome(NamedTuple):
    wraps: list[Diagnosis]
    obstacle: str | None  # why the lack of a wrap shows little


def is_giant(call: LoadedCall) -> bool:
    return any(tensor.is_blank for tensor in call.tensors.values())


def run_giant(harness: Harness, call: LoadedCall) -> Outcome:
    call = call.changing({name: blank(x.dtype, x.shape) for name, x in call.tensors.items()})
    try:
        with harness.interpreter.ordering(is_blank=True):
            reply = harness.kernel.run(call, "meta", harness.request.timeout)
    except (InvalidCall, Ended) as stopped:
        return Outcome([], str(stopped))
    seen, error = reply["interpreted"], reply.get("error")
    wraps = [
        Diagnosis("index-overflow", operand_of(call, x), x.sentence, is_confirmed=True, location=x.location)
        for x in (seen.faults if seen else ())
        if x.kind == "wrapped"
    ]
    if error:
        return Outcome(wraps, f"the kernel raised {error['text'].rstrip('.')}")
    return Outcome(wraps, None if seen and seen.kernels else "no Triton kernel was interpreted")


def probe_giant(harness: Harness, compared: list[Probe]) -> tuple[list[Failure], list[Note]]:
    """Half a million rows are an ordinary batch for a matrix. At other ranks, a wrap is a note by default."""
    request = harness.request
    if not (harness.interpreter.kernels and compared) or (request.layouts and "huge" not in request.layouts):
        return [], []
    seed = compared[0]
    largest = max(seed.inputs, key=lambda name: prod(seed.shape_of(name)))
    obstacle: str | None = "no dim may grow so far"
    for probe, call in _giants(harness, seed, largest):
        wraps, obstacle = run_giant(harness, call)
        if not wraps and obstacle:
            continue
        shape = call.tensors[largest].shape
        is_covered = len(shape) == 2 or request.contract.covers("huge") or "huge" in request.layouts
        if wraps and not is_covered:
            where = f"when `{largest}` has shape {shape}, at {wraps[0].location}"
            return [], [Note(f"An int32 offset wraps {where}; --also huge makes that a finding.")]
        if wraps and (usual := harness.attempt(seed)):
            trial = Trial(call, usual.expectation, {Symptom("wrapped"): wraps[0].evidence})
            trial = replace(trial, interpreted=usual.interpreted, autograd=usual.autograd)
            return [Failure(probe, trial, wrap) for wrap in wraps], []
        return [], []
    return [], [Note(f"Offsets in a contiguous tensor of over 2^31 elements were not tested: {obstacle}.")]


def _giants(harness: Harness, seed: Probe, name: str) -> Iterator[tuple[Probe, LoadedCall]]:
    """With long rows, and then with the example's. Sizes only double, and so keep their factors."""
    if not (letters := seed.base_letters(seed.operands[name].dims or ())):
        return
    outer, inner = letters[:-1] or letters, letters[-1]
    for row in (_ROW, 0) if letters[1:] else (0,):
        probe = seed
        while probe.sizes[inner] < row:
            probe = _doubled(probe, inner)
        for letter in cycle(outer):
            if prod(probe.shape_of(name)) >= GIANT:
                break
            probe = _doubled(probe, letter)
        first, step = probe.sizes[outer[0]], seed.sizes[outer[0]]
        probe = probe.resized(**{outer[0]: first + step * max(1, first // step // _MARGIN)})
        if not harness.request.contract.broken_rule(probe.sized) and (call := _call(harness, seed, probe)):
            yield probe.varying(seed, "huge", "over 2^31 elements"), call


def _doubled(probe: Probe, letter: str) -> Probe:
    return probe.resized(**{letter: 2 * max(1, probe.sizes[letter])})


def _call(harness: Harness, seed: Probe, probe: Probe) -> LoadedCall | None:
    """The reference cannot tell the shape of so large an output, but it shows how each dim grows."""
    try:
        usual = harness.build(seed).tensors
        shapes = {name: usual[name].shape for name in probe.operands if name not in probe.inputs}
        for letter in (x for x in seed.letters if shapes and probe.sizes[x] != seed.sizes[x]):
            grown, more = (
                harness.build(_doubled(seed, letter)).tensors,
                probe.sizes[letter] - seed.sizes[letter],
            )
            for name, shape in shapes.items():
                steps = zip(shape, usual[name].shape, grown[name].shape, strict=True)
                shapes[name] = tuple(x + x * (b - a) * more // (a * seed.sizes[letter]) for x, a, b in steps)
    except (InvalidCall, ValueError, ZeroDivisionError):
        return None
    shapes |= {name: probe.shape_of(name) for name in probe.inputs}
    return harness.description.call(
        probe.given, {name: blank(usual[name].dtype, shapes[name]) for name in usual}
    )

"""What became of a check's probes, and so what its verdict may claim."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from opscope.engine.core.words import counted
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.probes import Axis, Probe
from opscope.workbench.diagnose.report import Note

_SHORT_DIM = 64  # many kernels go wrong only past their first block
_MOST_LABELS = 4


class Fate(Enum):
    COMPARED = auto()  # its values were held against the reference's
    UNCOMPARED = auto()  # it ran, but gave nothing to compare
    REFUSED = auto()  # by the kernel, cleanly
    REJECTED = auto()  # by the user's reference
    SKIPPED = auto()  # it cannot be run on this kernel, or on this device
    CUT_OFF = auto()  # the check ended before its turn
    OUTSIDE = auto()  # it ran, but the contract does not hold the kernel to it


class Outcome(NamedTuple):
    fate: Fate
    reason: str = ""


class Coverage:
    def __init__(self, description: Description) -> None:
        self.description = description
        self.outcomes: dict[Probe, Outcome] = {}  # of the valid probes that were asked for

    def probes(self, *fates: Fate) -> list[Probe]:
        return [probe for probe, outcome in self.outcomes.items() if outcome.fate in fates]

    def reasons(self, *fates: Fate) -> Counter[str]:
        return Counter(outcome.reason for outcome in self.outcomes.values() if outcome.fate in fates)

    def sizes(self, *fates: Fate) -> dict[Axis, set[int]]:
        sizes = defaultdict(set)
        for probe in self.probes(*fates):
            for axis, size in probe.axes.items():
                sizes[axis].add(size)
        return sizes

    def to_json(self) -> dict[str, Any]:
        compared = self.probes(Fate.COMPARED)
        return {
            "probes": {fate.name.lower(): len(self.probes(fate)) for fate in Fate},
            "dtypes": Counter(probe.dtype.name for probe in compared if probe.dtype),
            "layouts": Counter(name for probe in compared for name in sorted(probe.layouts)),
            "ranks": sorted({len(x.dims or ()) for probe in compared for x in probe.inputs.values()}),
            "dims": [
                axis._asdict() | {"sizes": sorted(sizes)}
                for axis, sizes in sorted(self.sizes(Fate.COMPARED).items())
            ],
            "shapes": {
                name: sorted({probe.shape_of(name) for probe in compared if name in probe.inputs})
                for name in dict.fromkeys(name for probe in compared for name in probe.inputs)
            },
            "never_varied": [axis._asdict() | {"size": size} for axis, size in self._never_varied().items()],
            "refused": list(dict.fromkeys(probe.label for probe in self.probes(Fate.REFUSED))),
        }

    def _never_varied(self) -> dict[Axis, int]:
        """The dims of the first sample that had one size throughout."""
        compared, sizes = self.probes(Fate.COMPARED), defaultdict(set)
        for probe in compared:
            for axis, size in probe.axes.items():
                sizes[axis.operand, probe.word_at(axis), axis.dim * probe.word_at(axis).isdigit()].add(size)
        first = self.description.samples[0]
        words = {axis: first.word_at(axis) for axis in first.axes}
        found = {axis: sizes[axis.operand, word, axis.dim * word.isdigit()] for axis, word in words.items()}
        return {axis: min(seen) for axis, seen in found.items() if len(seen) == 1}

    def notes(self, dtypes: Sequence[str], layouts: Sequence[str], *, has_failed: bool) -> list[Note]:
        """All that was not tested. `dtypes` and `layouts` are those that the user named."""
        notes = [*self._not_run(), *self._rejected(), *self._values(), *self._outside()]
        # A failure or a cut-off leaves such gaps of itself.
        if self.probes(Fate.COMPARED) and not (has_failed or self.probes(Fate.CUT_OFF)):
            notes += [*(() if self.description.example else self._dims()), *self._named(dtypes, layouts)]
        return sorted(notes, key=lambda note: not note.is_gap)

    def _not_run(self) -> Iterator[Note]:
        for fate in (Fate.CUT_OFF, Fate.SKIPPED):
            for reason, count in self.reasons(fate).items():
                yield Note(f"{counted(count, 'probe')} not run: {reason}.", is_gap=fate is Fate.CUT_OFF)
        answered = {probe.dtype for probe in self.probes(Fate.COMPARED, Fate.UNCOMPARED, Fate.REFUSED)}
        for fates, why in (
            ((Fate.CUT_OFF, Fate.SKIPPED), "was run"),
            ((Fate.REJECTED,), "suits the reference"),
        ):
            missed = (x.dtype.name for x in self.probes(*fates) if x.dtype and x.dtype not in answered)
            if names := ", ".join(dict.fromkeys(missed)):
                yield Note(f"No probe in {names} {why}.")

    def _outside(self) -> Iterator[Note]:
        failed = defaultdict(list)
        for probe in self.probes(Fate.OUTSIDE):
            if self.outcomes[probe].reason:
                failed[probe.outside].append(f"{probe.label} ({self.outcomes[probe].reason})")
        for option, labels in failed.items():
            listed = "; ".join(labels[:_MOST_LABELS]) + "; and more" * (len(labels) > _MOST_LABELS)
            yield Note(
                f"Outside the contract, it fails on {listed}."
                + f" To test that: `{option}`." * (option[0] == "-")
            )

    def _rejected(self) -> Iterator[Note]:
        # An example's probes are guesses, and the reference decides which are legal.
        if not self.description.example and (rejected := self.probes(Fate.REJECTED)):
            roots = [probe for probe in rejected if probe.parent not in rejected]
            labels = list(dict.fromkeys(probe.label for probe in roots))
            listed = "; ".join(labels[:_MOST_LABELS]) + "; and more" * (len(labels) > _MOST_LABELS)
            first = self.outcomes[roots[0]].reason.rstrip(".")
            count = counted(len(rejected), "probe")
            yield Note(f"{count} not compared, for want of a reference ({listed}). On the first, {first}.")

    def _values(self) -> Iterator[Note]:
        description = self.description
        if description.op and not description.op.reference and not description.reference:
            why = "has no reference; name one with --reference"
            if description.has(Trait.RANDOM, Trait.UNINITIALISED):
                why = "is random" if description.has(Trait.RANDOM) else "leaves them undefined"
            yield Note(
                f"Shapes, dtypes and stray writes were checked, but no values: {description.name} {why}.",
                is_gap=not description.has(Trait.UNINITIALISED),
            )
        elif not self.probes(Fate.COMPARED):
            yield Note("No result was compared with a finite value of the reference's.", is_gap=True)

    def _dims(self) -> Iterator[Note]:
        compared, rejected = self.sizes(Fate.COMPARED), self.sizes(Fate.REJECTED)
        related = defaultdict(list)
        for sample in self.description.samples:
            for axis in sample.axes:
                related[sample.word_at(axis)].append(axis)
        for axes in (axes for word, axes in related.items() if not word.isdigit()):
            sizes = {size for axis in axes for size in compared[axis]} - {0}
            largest = max(sizes, default=0)
            if largest >= _SHORT_DIM:
                continue
            what = f"never had a size above {largest}" if sizes else "was in no call that was compared"
            is_gap = any(size > largest for axis in axes for size in rejected[axis])
            why = ", since the reference takes no more; name a similar op with --like" * is_gap
            yield Note(f"Dim {axes[0].dim} of `{axes[0].operand}` {what}{why}.", is_gap)

    def _named(self, dtypes: Sequence[str], layouts: Sequence[str]) -> Iterator[Note]:
        def kinds(*fates: Fate) -> set[str]:
            return {name for probe in self.probes(*fates) for name in (*probe.layouts, str(probe.dtype))}

        # A clean refusal is an answer. A layout that no call can have is a gap only if that leaves none.
        answered, possible = kinds(Fate.COMPARED, Fate.REFUSED), kinds(*Fate)
        answered |= kinds(Fate.UNCOMPARED) & {"empty"}
        for option, names in (("--dtypes", dtypes), ("--layouts", layouts)):
            if missed := [name for name in names if name not in answered]:
                is_gap = len(missed) == len(names) or not possible.isdisjoint(missed)
                yield Note(f"{option} names {', '.join(missed)}, but no such call was compared.", is_gap)

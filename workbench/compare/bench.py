"""`bench`: a program's last statement, timed on the engine beside other backends or another program."""

import ast
from collections.abc import Iterable, Iterator

from opscope import engine
from opscope.engine.core.device import Device, as_device
from opscope.engine.core.errors import OpError
from opscope.workbench.compare import machine
from opscope.workbench.compare.advice import advise
from opscope.workbench.compare.bench_report import FUSED, OTHER_PROGRAM, BenchReport, Entry, Row
from opscope.workbench.compare.contenders import Entrant, Field
from opscope.workbench.compare.diff import diff_program
from opscope.workbench.compare.lockstep import Progress, no_progress
from opscope.workbench.compare.machine import Clock
from opscope.workbench.compare.sides import RIVALS, Side, backend_names, side_named
from opscope.workbench.compare.sweeps import Sweep
from opscope.workbench.compare.timing import BRISK, THOROUGH, Contender, Effort, Race, Timer
from opscope.workbench.explain.fusion import fusion_of
from opscope.workbench.language import Program

_SMALLEST_CEILING_BYTES = 32 << 10  # below this, a copy measures the cost of a call
_FAULT_SECONDS = 1e-6  # to map and zero a page, at the least
_FAULT_SHARE = 0.1
_NOISY_SPREAD = 0.1


def bench_program(
    program: Program,
    against: Iterable[str] = (),
    device: Device | str = "cpu",
    seed: int = 0,
    *,
    versus: Program | None = None,
    sweep: Sweep | None = None,
    threads: int | None = None,
    effort: Effort | None = None,
    progress: Progress = no_progress,
    clock: Clock | None = None,
    fuse: bool = False,
) -> BenchReport:
    """Raises OpError if the program fails, or if a backend is missing or cannot run it."""
    bench = Bench(device, threads, effort or (BRISK if sweep else THOROUGH), progress, clock, fuse=fuse)
    rivals = [side_named(name, device) for name in backend_names(against, RIVALS)]
    if sweep is None:
        # Findings are about calls made one by one, which a fused statement does not make.
        return bench.report([bench.row("program", program, rivals, seed, versus, with_advice=not fuse)])
    points = [
        (
            f"{sweep.variable} = {size:,}",
            sweep.program_at(program, size),
            versus and sweep.program_at(versus, size),
        )
        for size in sweep.sizes
    ]
    return bench.report([bench.row(name, sized, rivals, seed, other) for name, sized, other in points])


def normal_form(program: Program) -> str:
    return "\n".join(map(ast.unparse, program.statements))


class Bench:
    """Measures rows, which share the machine's settings and its copy ceilings."""

    def __init__(
        self,
        device: Device | str,
        threads: int | None = None,
        effort: Effort = THOROUGH,
        progress: Progress = no_progress,
        clock: Clock | None = None,
        *,
        fuse: bool = False,
    ) -> None:
        """With `fuse`, the subject is the compiled statement, and the plain engine is one more rival."""
        plain = side_named(as_device(device).type)
        self._subject = plain._replace(name=FUSED, compiler=engine.compile) if fuse else plain
        self._unfused = [plain] if fuse else []
        self._timer = Timer(clock or Clock(), effort, threads or engine.get_num_threads(), progress)
        self._ceilings: dict[int, float] = {}

    def report(self, rows: list[Row]) -> BenchReport:
        report = BenchReport(machine.identity(self._subject.device, self._timer.threads), rows)
        if "cuda-sim" in (self._subject.device.type, *report.rivals):
            report.notes.append("cuda-sim is a simulation, so its times say nothing of a GPU")
        if "numpy" in report.rivals and self._timer.threads > 1:
            report.notes.append("NumPy uses one thread for all but matrix products")
        if any(row.entries and row.load is None for row in rows):
            report.notes.append("this system does not tell its load, so other work may have gone unnoticed")
        return report

    def row(
        self,
        name: str,
        program: Program,
        rivals: list[Side],
        seed: int,
        versus: Program | None = None,
        *,
        with_advice: bool = False,
        needs_all: bool = True,
    ) -> Row:
        """Without `needs_all`, a rival that cannot run the program leaves a note."""
        timer, row = self._timer, Row(name, normal_form(program))
        rivals = list({side.name: side for side in self._unfused + rivals}.values())
        timer.progress(f"{name}: setting up")
        with machine.using_threads(timer.threads):
            field = Field(program, self._subject, rivals, seed, timer.clock)
            entrants = [(field, field.subject, self._subject.name)]
            for rival in field.rivals:
                if not rival.failure:
                    entrants.append((field, rival, rival.side.name))
                    row.errors += self._disagreements(program, seed, rival, field)
                elif needs_all:
                    raise OpError("unsupported", f"{rival.side.name} cannot run this: {rival.failure}")
                else:
                    row.notes.append(f"{rival.side.name} cannot run this: {rival.failure}")
            for _, entrant, _ in entrants:
                if entrant.compiled_matches is False:
                    row.errors.append(
                        f"{entrant.side.name} gives another result than its calls do one by one"
                    )
                elif entrant.compiled and entrant.compiled_matches is None:
                    row.notes.append(
                        f"the result of {entrant.side.name} was not compared: a repeat may differ"
                    )
            if versus:
                other = Field(versus, self._subject, [], seed, timer.clock)
                entrants.append((other, other.subject, OTHER_PROGRAM))
                row.other_timed = other.timed_text
                if field.is_matched_by(other.subject) is False:
                    row.notes.append(
                        "the two programs give different results, so check that they do like work"
                    )
                field.share_memory_with(other)
            race = timer.race([owner.contender(entrant, label) for owner, entrant, label in entrants], name)
            row.timed = field.timed_text
            row.entries = [_entry(race, k, owner, entrant) for k, (owner, entrant, _) in enumerate(entrants)]
            row.is_busy, row.load, row.dropped_rounds = race.is_busy, race.load, race.dropped
            row.notes += _cautions(row)
            row.ceiling = self._ceiling(field.traffic(field.subject).working_set_bytes)
            row.advice = advise(field, timer) if with_advice else None
            row.fusion = fusion_of(program, self._subject.device) if self._unfused else None
        return row

    def _disagreements(self, program: Program, seed: int, rival: Entrant, field: Field) -> list[str]:
        """The quick check is all that most programs need. Where it fails or cannot tell, `diff` decides."""
        makes_gradients = any(call.name == "backward" for call, _ in field.subject.recorded)
        if rival.matches is not False and not makes_gradients:
            return []
        report = diff_program(
            program,
            ["torch" if rival.side.compiler else rival.side.name],
            self._subject.device,
            seed,
            progress=self._timer.progress,
        )
        return [
            f"{rival.side.name} gives another result ({call.mismatches[0].message}); see `opscope diff`"
            for call in report.comparisons[0].divergences[:1]
        ]

    def _ceiling(self, working_set_bytes: int) -> float | None:
        """The engine's plain copy within as much memory, so that the same level of cache serves it."""
        if working_set_bytes < _SMALLEST_CEILING_BYTES:
            return None
        count = int(float(f"{working_set_bytes / 8:.2g}"))  # near sizes share a measurement
        if count in self._ceilings:
            return self._ceilings[count]
        side = self._subject
        with side.active():
            source, target = engine.ones(count), engine.zeros(count)
            target.copy_(source)
        copy = Contender("copy", "engine", side.device, lambda: target.copy_(source), side.active)
        timer = self._timer._replace(effort=min(self._timer.effort, BRISK))
        race = timer.race([copy], "measuring the copy ceiling")
        ceiling = 8 * count / min(race.timings[0].samples)
        if not race.is_busy:
            self._ceilings[count] = ceiling
        return ceiling


def _entry(race: Race, position: int, field: Field, entrant: Entrant) -> Entry:
    speedup = race.speedup(0, position) if position else None
    name, timing = race.contenders[position].name, race.timings[position]
    return Entry(
        name,
        timing,
        speedup,
        entrant.setup_seconds,
        entrant.first_seconds,
        field.traffic(entrant).moved_bytes,
    )


def _cautions(row: Row) -> Iterator[str]:
    if row.is_busy:
        yield f"the machine is busy (other processes used {row.load or 0:.1f} cores), so the times mislead"
    for entry in row.entries:
        faults = entry.timing.page_faults
        if faults * _FAULT_SECONDS > _FAULT_SHARE * entry.timing.seconds:
            yield f"{entry.name} takes {faults:,.0f} page faults a call for fresh memory; `out=` avoids them"
        if entry.timing.spread > _NOISY_SPREAD and not row.is_busy:
            yield f"the times of {entry.name} scatter by {entry.timing.spread:.0%}"

"""A call's steps as lists: those that PyTorch takes, and those that only the engine takes."""

from collections.abc import Sequence

from rich.text import Text

from opscope.engine.aten.cuda import GpuLaunch, launch_of
from opscope.engine.core.words import counted
from opscope.engine.dispatch.trace import Step
from opscope.engine.iterator.plan import Plan, listed
from opscope.workbench.explain.report import CallReport, schedule_of, step_words
from opscope.workbench.render.lines import captioned, hanging, heading, indented, paragraphs, prose, wrapped
from opscope.workbench.render.stages import entries, marked, summary_of

_STEPS_SHOWN = 14


def aten_lines(report: CallReport, width: int) -> list[Text]:
    """What PyTorch does, unless one iterator says it all."""
    steps, unknown = report.steps.aten, report.prediction.unknown
    if (
        len(steps) == 1
        and steps[0] is report.steps.featured
        and report.shows_own_operands
        and not (unknown or steps[0].detail)
    ):
        return []
    if not steps and not unknown:
        return [] if report.call.error else wrapped(Text(f"There is {report.idle_reason}.", "dim"), width)
    lines = _listed(steps, width - 2)
    if unknown:
        lines += hanging(Text("? ", "bold yellow"), prose(f"{unknown[0].upper()}{unknown[1:]}."), width - 2)
    return [*heading("PyTorch", "ATen's steps, predicted" if steps else "", width), *indented(lines)]


def engine_lines(report: CallReport, width: int) -> list[Text]:
    own = [step for step in report.steps.engine if step.source == "engine" and step.title != "version"]
    note = "opscope's own steps, which say nothing of PyTorch"
    return [*heading("Engine", note, width), *indented(_listed(own, width - 2))] if own else []


def steps_lines(report: CallReport, width: int) -> list[Text]:
    return paragraphs(aten_lines(report, width), engine_lines(report, width))


def _listed(steps: Sequence[Step], width: int) -> list[Text]:
    lines = entries([_row(step) for step in steps[:_STEPS_SHOWN]], width)
    if len(steps) > _STEPS_SHOWN:
        lines += wrapped(Text(f"and {len(steps) - _STEPS_SHOWN:,} more; --full shows them", "dim"), width)
    return lines


def _row(step: Step) -> tuple[Text, Sequence[Text]]:
    name, words = step_words(step)
    if step.skipped:
        return marked(name, "skipped"), [summary_of("skipped", words)]
    if step.stages and not step.plan:
        return marked(name, "refused"), [summary_of("refused", f"in {step.stages[-1].name}")]
    facts = [_loop_words(step.plan)] if step.plan and step.is_built else []
    if step.source == "engine" and (schedule := schedule_of(step)):
        facts.append(f"kernel: {schedule.kernel}")
    if step.source == "predicted" and (launch := launch_of(step)):
        facts.append(launch.kernel)
    texts = [prose(words), Text("; ".join(facts), "dim")]
    return marked(name, "changed" if step.plan else "event"), [text for text in texts if text]


def _loop_words(plan: Plan) -> str:
    sizes = [f"{size:,}" for size in reversed(plan.shape)] or ["1"]
    return f"{'one loop' if len(sizes) == 1 else 'loops'} of {' × '.join(sizes)} elements"


def launch_lines(step: Step | None, width: int) -> list[Text]:
    """ATen's own launch on a GPU."""
    if not (step and step.source == "predicted" and (launch := launch_of(step))):
        return []
    lines = heading("Launch", "ATen's, predicted from its CUDA headers; not confirmed on a GPU", width)
    facts = _launch_facts(launch)
    column = 2 + max(map(len, facts))
    for name, fact in facts.items():
        lines += indented(captioned(Text(name.ljust(column), "dim"), prose(fact), width - 2))
    return lines


def _launch_facts(launch: GpuLaunch) -> dict[str, str]:
    facts = {"kernel": launch.kernel}
    if not launch.grid:
        return facts | {"why": launch.why}
    blocks, threads = (" × ".join(f"{size:,}" for size in sizes) for sizes in (launch.grid, launch.block))
    vectors = f"yes, {launch.vector} elements to a load" if launch.vector > 1 else "no"
    each = counted(launch.values_per_thread, "element")
    facts |= {
        "vectors": vectors,
        "why": launch.why,
        "grid": f"{blocks} blocks of {threads} threads, each with {each}",
    }
    if launch.casts:
        facts["casts"] = f"dynamic: the kernel looks up the dtype of {listed(launch.casts)} for each element"
    if launch.pieces > 1:
        facts["split"] = f"into {launch.pieces:,} launches, so that 32-bit offsets reach every byte"
    return facts

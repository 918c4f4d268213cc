"""Run `opscope check` on PyTorch's own ops, in every form. A finding is a false alarm, or PyTorch's fault.

python scripts/check_torch.py [OP...]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from opscope.engine import OpError
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import OPS
from opscope.workbench.diagnose.checking import check_kernel
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.report import Request

KERNELS = Path(__file__).parents[1] / "tests" / "support" / "torch_ops.py"
NAMED = ("rename", "refine_names", "align_to", "align_as")  # PyTorch 2.13 has no named tensors


def spellings() -> Iterator[str]:
    for op in (op for op in OPS.values() if op.name not in NAMED):
        forms = {"": Form.FUNCTIONAL | Form.PROPERTY, "_": Form.INPLACE, ".out": Form.OUT}
        yield from (op.name + suffix for suffix, form in forms.items() if op.forms & form)


def main() -> int:
    wanted, flagged, probes = sys.argv[1:] or list(spellings()), [], 0
    with KernelProcess(preload_torch=True) as process:
        for like in wanted:
            request = Request(f"{KERNELS}:{like.removesuffix('.out')}", like, "torch", budget=120)
            try:
                report = check_kernel(request, process=process)
            except OpError as error:
                print(f"{like}: {error}", flush=True)
                flagged.append(like)
                continue
            probes += report.probes
            flagged += [like] * bool(report.findings)
            print(f"{like}: {report.probes} probes, {report.seconds:.1f} s", flush=True)
            for note in report.notes:
                print(f"  {like}: {note.text}", flush=True)
            for finding in report.findings:
                program = finding.program.replace("\n", "; ")
                print(f"  {like} {finding.title}: {finding.evidence}\n    {program}", flush=True)
    print(f"{len(wanted)} forms, {probes:,} probes; flagged: {', '.join(flagged) or 'none'}")
    return bool(flagged)


if __name__ == "__main__":
    sys.exit(main())

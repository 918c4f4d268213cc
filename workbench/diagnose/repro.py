"""A failing trial as a script for a bug report. It needs the kernel and its array library, and no opscope."""

from collections.abc import Iterator
from math import prod
from textwrap import wrap

import numpy as np

from opscope.engine.core import dtypes
from opscope.workbench.accuracy.floats import widened
from opscope.workbench.calls import Symbol
from opscope.workbench.diagnose.causes import Diagnosis
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.memory import GUARD, SENTINEL, Placed
from opscope.workbench.diagnose.probes import Probe
from opscope.workbench.diagnose.programs import arguments_text, formula_text, listed, literal
from opscope.workbench.diagnose.trials import Trial
from opscope.workbench.diagnose.values import Values

_MOST_LITERALS = 48
_MOST_SPOTS = 4
_SPARE = 16  # cells after the storage, in which an overrun shows

_HELPERS = {
    "torch": """\
def operand(values, dtype, shape, strides, offset=0, size=0):
    values = torch.as_tensor(values, dtype=dtype, device=DEVICE)
    memory = torch.empty((size or len(values)) + {spare}, dtype=dtype, device=DEVICE)
    memory[-{spare}:] = {sentinel}
    view = memory.as_strided(shape, strides, offset)
    (view if size else memory[: len(values)]).copy_(values.view(shape) if size else values)
    return view, memory


def copy(array):
    return array.detach().cpu().clone()
""",
    "numpy": """\
def operand(values, dtype, shape, strides, offset=0, size=0):
    values = np.asarray(values).astype(dtype)
    memory = np.empty((size or len(values)) + {spare}, dtype)
    memory[-{spare}:] = {sentinel}
    step = memory.itemsize
    view = np.ndarray(shape, dtype, memory, offset * step, [stride * step for stride in strides])
    (view if size else memory[: len(values)])[...] = values.reshape(shape) if size else values
    return view, memory


def copy(array):
    return np.array(array)
""",
}
_CHECK = """\
def check(what, actual, expected, error=0):
    actual = actual.item() if hasattr(actual, "item") else actual
    is_near = actual == expected or abs(actual - expected) <= error
    assert is_near or (actual != actual and expected != expected), f"{what} is {actual}, not {expected}"
"""


def repro_script(harness: Harness, probe: Probe, trial: Trial, diagnosis: Diagnosis) -> str:
    library = "torch" if harness.arrays == "torch" else "np"
    call = harness.description.call_of(harness.kernel.signature, trial.call.mapped(Symbol))
    needs_bfloat16 = library == "np" and any(x.dtype is dtypes.bfloat16 for x in trial.call.tensors.values())
    name, *attributes = harness.kernel.function.name.split(".")
    watched = [key for key in trial.strays if not trial.call.tensors[key].is_huge]
    lines = [
        *(f"# {line}" for line in wrap(f"{diagnosis.cause}: {diagnosis.evidence}", 100)),
        "import runpy\nimport sys\nfrom pathlib import Path\n",
        *(["import ml_dtypes"] if needs_bfloat16 else []),
        "import torch\n" if library == "torch" else "import numpy as np\n",
        f"FILE = Path(sys.argv[1] if sys.argv[1:] else {str(harness.kernel.function.path)!r})",
        *([f"DEVICE = {harness.request.device!r}"] if library == "torch" else []),
        "sys.path.insert(0, str(FILE.parent))",
        ".".join([f"kernel = runpy.run_path(str(FILE))[{name!r}]", *attributes]),
        "\n",
        _HELPERS[harness.arrays].format(spare=_SPARE, sentinel=SENTINEL) + "\n",
        _CHECK + "\n",
        *(
            line
            for key, operand in trial.call.tensors.items()
            for line in _operand(key, probe.operands[key].values, operand, library)
        ),
        *(f"{key}_before = copy({key}_memory)" for key in watched),
        f"result = kernel({arguments_text(call.args.values(), call.kwargs, library)})\n",
        *_promises(trial, library),
        *(line for key in watched for line in _unchanged(key, trial)),
        *_spot_checks(trial),
        'print("the kernel passes")',
    ]
    return "\n".join(lines).replace("np.bfloat16", "ml_dtypes.bfloat16") + "\n"


def _operand(name: str, values: Values, operand: Placed, library: str) -> Iterator[str]:
    cells = operand.values.ravel() if operand.is_huge else operand.memory[GUARD:-GUARD]
    if len(cells) <= _MOST_LITERALS:
        text = literal(listed(cells), library)
    elif values.is_constant:
        text = f"[{literal(listed(cells[0]), library)}] * {len(cells)}"
    else:
        text = formula_text(values, operand.dtype, len(cells), library)
    layout = f"shape={operand.shape}, strides={operand.strides}"
    layout += f", offset={operand.offset}" * bool(operand.offset) + f", size={operand.size}" * operand.is_huge
    yield f"{name}, {name}_memory = operand({text}, {library}.{operand.dtype}, {layout})"
    if values.mark and len(cells) > _MOST_LITERALS:
        yield f"{name}[{values.marked_index(operand.shape)}] = {literal(values.mark[0], library)}"


def _variables(trial: Trial) -> list[str]:
    count = len(trial.expectation.metas)
    return list(trial.call.written) or (["result"] if count == 1 else [f"result[{k}]" for k in range(count)])


def _promises(trial: Trial, library: str) -> Iterator[str]:
    first = next(iter(trial.call.tensors), "")
    for name, meta in zip(_variables(trial), trial.expectation.metas, strict=True):
        if "shape" in trial.kinds:
            yield f"assert tuple({name}.shape) == {meta.shape}, {name}.shape"
        if "dtype" in trial.kinds:
            yield f'assert str({name}.dtype).removeprefix("torch.") == "{meta.dtype}", {name}.dtype'
        if "strides" in trial.kinds:
            in_elements = f"[step // {name}.itemsize for step in {name}.strides]"
            yield f"strides = {f'{name}.stride()' if library == 'torch' else in_elements}"
            yield f"for size, actual, promised in zip({meta.shape}, strides, {meta.strides}):"
            yield "    assert size == 1 or actual == promised, strides"
        if trial.kinds & {"copied", "aliased"} and prod(meta.shape):
            yield f"before, {first}_memory[:] = copy({name}), {SENTINEL}"
            test = "!=" if "copied" in trial.kinds else "=="
            yield f'assert (copy({name}) {test} before).all(), "a view follows its base, and a copy does not"'


def _unchanged(name: str, trial: Trial) -> Iterator[str]:
    operand = trial.call.tensors[name]
    cells = [int(x) for x in operand.cells(trial.strays[name]) if 0 <= x < operand.size + _SPARE]
    yield f"for cell in {cells[: 4 * _MOST_SPOTS]}:"
    yield f'    check(f"cell {{cell}} of the storage of {name}", {name}_memory[cell], {name}_before[cell])'


def _spot_checks(trial: Trial) -> Iterator[str]:
    for position, (key, name) in enumerate(zip(trial.results, _variables(trial), strict=False)):
        if key not in trial.wrong or not trial.expectation.expected:
            continue
        expected = trial.expectation.expected[position]
        for spot in np.argwhere(trial.wrong[key])[:_MOST_SPOTS]:
            index = tuple(map(int, spot))
            what = f"{name}{list(index)}" if index else name
            value = listed(expected[index])
            with np.errstate(all="ignore"):
                gap = abs(widened(np.asarray(trial.results[key][index])) * 1.0 - value)
            error = np.fmin(trial.expectation.allowed(position)[index], gap / 2)
            value = value if error else widened(np.asarray(expected[index])).item()
            number = (
                f'float("{value}")' if isinstance(value, float) and not np.isfinite(value) else repr(value)
            )
            yield f'check("{what}", {what}, {number}{f", {error:.2g}" if error else ""})'

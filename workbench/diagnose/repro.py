"""A failing trial as a script for a bug report. It needs the kernel and its array library, and no opscope."""

import inspect
from collections.abc import Iterator
from math import prod
from textwrap import wrap

import numpy as np

from opscope.engine.core import dtypes
from opscope.workbench.accuracy.floats import widened
from opscope.workbench.calls import Symbol
from opscope.workbench.diagnose.causes import Diagnosis
from opscope.workbench.diagnose.examples.facts import Example
from opscope.workbench.diagnose.examples.forms import SAVED
from opscope.workbench.diagnose.examples.modules import paired
from opscope.workbench.diagnose.harness import Harness
from opscope.workbench.diagnose.invoking import Invoker
from opscope.workbench.diagnose.memory import GUARD, SENTINEL, Placed
from opscope.workbench.diagnose.probes import Probe, TensorRecipe
from opscope.workbench.diagnose.process import Function
from opscope.workbench.diagnose.programs import arguments_text, formula_text, listed, literal
from opscope.workbench.diagnose.trials import Symptom, Trial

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
    """Empty for a function that no file holds."""
    library, example = "torch" if harness.arrays == "torch" else "np", harness.description.example
    call = harness.description.call_of(harness.kernel.signature, trial.call.mapped(Symbol))
    needs_bfloat16 = library == "np" and any(x.dtype is dtypes.bfloat16 for x in trial.call.tensors.values())
    loading = [*_loading(harness.kernel), *(_for_an_example(example, harness) if example else ())]
    if any("<" in line for line in loading if line.startswith(("kernel =", "reference =", "EXAMPLE ="))):
        return ""
    called = f"result = kernel({arguments_text(call.args.values(), call.kwargs, library)})"
    watched = [key for key in trial.strays if not trial.call.tensors[key].is_huge]
    spare = (
        0 if trial.sightings and not trial.call.is_huge else _SPARE
    )  # the interpreter minds the storage's end
    lines = [
        *(f"# {line}" for line in wrap(f"{diagnosis.cause}: {diagnosis.evidence}", 100)),
        "import runpy\nimport sys\nfrom pathlib import Path\n" if harness.kernel.function.is_in_file else "",
        *(["import ml_dtypes"] if needs_bfloat16 else []),
        "import torch\n" if library == "torch" else "import numpy as np\n",
        *(_device(harness, trial) if library == "torch" else []),
        *loading,
        "\n",
        _HELPERS[harness.arrays].format(spare=spare, sentinel=SENTINEL) + "\n",
        _CHECK + "\n",
        *(
            line
            for key, operand in trial.call.tensors.items()
            for line in _operand(key, probe.operands[key], operand, library)
        ),
        *(f"{key}_before = copy({key}_memory)" for key in watched),
        *(_example_call(example, trial, library) if example else [called]),
        "",
        *_promises(trial, library),
        *(line for key in watched for line in _unchanged(key, trial)),
        *_spot_checks(trial),
        'print("the kernel passes")',
    ]
    return "\n".join(lines).replace("np.bfloat16", "ml_dtypes.bfloat16") + "\n"


def _device(harness: Harness, trial: Trial) -> Iterator[str]:
    device = "meta" if any(x.is_blank for x in trial.call.tensors.values()) else harness.request.device
    if seen := trial.interpreted:
        options = [f"config={seen.tuning}"] * bool(seen.tuning) + ["meta=True"] * (device == "meta")
        options += ["backwards=True"] * (bool(seen.suspected_race) and not trial.wrong and not seen.faults)
        yield '# On a GPU, leave out these two lines and set DEVICE to "cuda".\nimport opscope'
        yield f"opscope.interpret_triton({', '.join(options)})\n"
    yield f"DEVICE = {device!r}"


def _loading(invoker: Invoker) -> Iterator[str]:
    kernel = invoker.function
    is_autograd_function = invoker.process.load(kernel)["is_autograd_function"]
    if kernel.is_in_file:
        yield f"FILE = Path(sys.argv[1] if sys.argv[1:] else {str(kernel.path)!r})"
        yield "sys.path.insert(0, str(FILE.parent))"
        yield "names = runpy.run_path(str(FILE))"
    yield f"kernel = {_loaded(kernel.address, kernel)}{'.apply' * is_autograd_function}"


def _loaded(address: tuple[str, str], kernel: Function) -> str:
    source, (name, *attributes) = address[0], address[1].split(".")
    return ".".join([f"{_names_of(source, kernel)}[{name!r}]", *attributes])


def _names_of(source: str, kernel: Function) -> str:
    if not source.endswith(".py"):
        return f"vars(__import__({source!r}, fromlist=['_']))"
    return "names" if source == str(kernel.path) else f"__import__('runpy').run_path({source!r})"


def _for_an_example(example: Example, harness: Harness) -> Iterator[str]:
    form, kernel = example.form, harness.kernel.function
    if "EXAMPLE" in repr((form.args, form.kwargs)):
        yield "torch.manual_seed(0)" if harness.arrays == "torch" else "np.random.seed(0)"
        yield f"EXAMPLE = {_loaded(form.example, kernel)}()"
    if example.has_modules:
        yield f"reference = {_loaded(form.reference, kernel)}"
        yield f"Any = object\n\n\n{inspect.getsource(paired)}\n"
        init_inputs = f"{_names_of(form.example[0], kernel)}.get('get_init_inputs', tuple)"
        yield f"kernel = paired(kernel, reference, {init_inputs})[0].to(DEVICE)"


def _example_call(example: Example, trial: Trial, library: str) -> Iterator[str]:
    form, call = example.form, trial.call
    yield from (f"{name} = {literal(value, library)}" for name, value in call.scalars.items())
    first = next((x.dtype for x in call.tensors.values() if x.dtype.is_floating_point), None)
    if example.has_modules and first and first.name != form.dtype:
        yield f"kernel = kernel.to(torch.{first})"
    tracked = [name for name in call.tensors if name in (*form.marked, *form.differentiated)]
    yield from (f"{name} = {name}.detach().requires_grad_()" for name in tracked)
    # No leaf may be written in place.
    copied = [name for name in tracked if name in form.written + form.buffers]
    yield from (f"{name}_leaf, {name} = {name}, {name}.clone()" for name in copied)
    yield f"result = kernel({arguments_text(form.args, form.kwargs, library)})"
    seeds = {name: position for name, position in form.grad_outputs.items() if name in call.tensors}
    if not seeds or "shape" in trial.kinds:
        return
    yield f"outputs = [{', '.join(_variables(trial)[position] for position in seeds.values())}]"
    if is_overwritten := Symptom("changed", SAVED) in trial.symptoms:
        yield 'saved = [*outputs, *getattr(outputs[0].grad_fn, "saved_tensors", ())]'
        yield "saved = [(tensor, copy(tensor)) for tensor in saved if tensor is not None]"
    yield f"torch.autograd.backward(outputs, [{', '.join(seeds)}])"
    missing = (name for name in trial.autograd.get("missing", ()) if name not in copied)
    yield from (f'assert {name}.grad is not None, "there is no {name}.grad"' for name in missing)
    yield from (f"{name} = {name}.detach(); {name}.grad = {name}_leaf.grad" for name in copied)
    if is_overwritten:
        yield 'assert all(copy(now).equal(then) for now, then in saved), "a saved tensor was overwritten"'


def _operand(name: str, recipe: TensorRecipe, operand: Placed, library: str) -> Iterator[str]:
    if recipe.same_as:
        yield f"{name}, {name}_memory = {recipe.same_as}, {recipe.same_as}_memory"
        return
    if operand.is_blank:
        yield f"{name} = torch.empty({operand.shape}, dtype=torch.{operand.dtype}, device=DEVICE)"
        return
    values = recipe.values
    cells = operand.values.ravel() if operand.is_huge else operand.memory[GUARD:-GUARD]
    if len(cells) <= _MOST_LITERALS or values.pattern:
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
    if operand.is_conjugated:
        yield f"{name} = {name}.conj_physical_().conj()"


def _variables(trial: Trial) -> list[str]:
    count, returned = len(trial.expectation.metas), trial.call.returned
    if returned:  # the kernel may nest its results in its own way
        own = trial.autograd.get("names", [])[: len(returned)]
        return [*trial.call.written, *own, *returned[len(own) :]]
    return list(trial.call.written) or (["result"] if count == 1 else [f"result[{k}]" for k in range(count)])


def _promises(trial: Trial, library: str) -> Iterator[str]:
    first = next(iter(trial.call.tensors), "")
    for name, meta in zip(_variables(trial), trial.expectation.metas, strict=True):
        if "shape" in trial.kinds and not name.endswith(".grad"):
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

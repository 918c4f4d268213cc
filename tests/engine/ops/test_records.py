"""Every op record against its reference and against PyTorch.

A run takes a few cases of each op, chosen by `--op-seed`, which it prints. `--op-cases all` runs them all.
A case's data depends on the case alone, so any sample is a part of that full run.
"""

import ctypes
import warnings
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from opscope import engine
from opscope.engine.core.arrays import read_array
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import ALL, DType
from opscope.engine.core.memory import memory_of
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.calls import tensors_in
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.evaluation import evaluate, needs_a_run
from opscope.workbench.accuracy.floats import widened
from tests.support import op_cases
from tests.support.op_cases import POISON, SCENES, Case, GuardedArray, convert
from tests.support.op_expectations import (
    BOUNDS,
    allowed_errors,
    epsilon,
    mismatches,
    refusal_of_inputs,
    refusal_of_target,
)

RECORDS = [op for op in OPS.values() if op.family != "user"]
RECORDS.remove(OPS["view_as_complex"])  # every case lies at an odd offset; test_complex_numbers.py has it
every_op = pytest.mark.parametrize("op", RECORDS, ids=lambda op: op.name)


def holds(test, case):
    arrays = [x for x in op_cases.operands_of(case)[0] if isinstance(x, GuardedArray)]
    return any(test(widened(x.window(x.before))).any() for x in arrays)


# Where PyTorch is not the oracle, as a test of a case for each reason.
DIFFERENCES = {
    "its pow by 0.5 is not sqrt in float16 alone, which shows at -inf and -0": lambda case: (
        case.op.name == "pow"
        and case.dtype is engine.float16
        and case.op.samples[case.sample].args[1] in (0.5, -0.5)
    ),
    "its addmv of an empty matrix gives the shape of a broadcast input": lambda case: (
        case.op.name == "addmv" and any(0 in operand.shape for operand in op_cases.operands_of(case)[0])
    ),
    "it treats NaN in one way in a vector, and in another in the tail": lambda case: (
        case.op.name in {f"{name}_backward" for name in ("hardtanh", "hardswish", "hardshrink", "elu")}
        and holds(np.isnan, case)
    ),
    "its incomplete gamma of NaN can be a number": lambda case: (
        "igamma" in case.op.name and holds(np.isnan, case)
    ),
    "its running mean of infinities is NaN": lambda case: (
        case.op.name.endswith("_mean") and holds(np.isinf, case)
    ),
    "its hardsigmoid_backward has 1/6 in float32": lambda case: (
        case.op.name == "hardsigmoid_backward" and (case.dtype is engine.float64 or case.scene == "mixed")
    ),
    "its isclose rounds the distance to half": lambda case: case.op.name == "isclose" and case.dtype.is_half,
    "its zeta at inf is NaN": lambda case: (
        case.op.name in ("special_zeta", "polygamma") and holds(np.isinf, case)
    ),
    "its logit_backward at -0 has one sign in a vector, and the other in the tail": lambda case: (
        case.op.name == "logit_backward" and holds(lambda x: x == 0, case)
    ),
    "its mish_backward has the dtype of `self`": lambda case: (
        case.op.name == "mish_backward" and case.scene == "mixed"
    ),
    "its grouped product wants rows aligned to 16 bytes": lambda case: case.op.name == "_grouped_mm",
    "its gelu of inf is NaN where oneDNN computes it": lambda case: (
        case.op.name == "gelu"
        and np.isposinf((input := op_cases.operands_of(case)[0][0]).window(input.before).astype(float)).any()
    ),
    "its layer norm gradient sums in half, and ignores the strides of mean and rstd": lambda case: (
        case.op.name == "native_layer_norm_backward"
        and (case.dtype.is_half or not set(SCENES[case.scene].inputs) <= {"contiguous", "transposed"})
    ),
    "its mse_loss_backward rounds each step to half, and so underflows and overflows": lambda case: (
        case.op.name == "mse_loss_backward" and case.dtype.is_half
    ),
    "the inner ops of its layers trust their operands to be dense, and may crash": lambda case: (
        case.op.family == "network"
        and case.op.name.endswith(("_backward", "_for_cpu", "native_group_norm", "_interface"))
        and set(SCENES[case.scene].inputs) != {"contiguous"}
    ),
    "on the CPU its layers may lack a half kernel, or round each step in it": lambda case: (
        case.op.family == "network" and case.op.name in BOUNDS and case.dtype.is_half
    ),
    "its gelu never writes a transposed `out`": lambda case: case.op.name == "gelu" and case.form is Form.OUT,
    "it multiplies halves up in half": lambda case: case.op.name == "prod" and case.dtype.is_half,
    "its softmax gradients ignore the strides of `out`": lambda case: (
        case.op.name.endswith("softmax_backward_data") and case.form is Form.OUT
    ),
    "its mode and unique sort as if there were no NaN": lambda case: (
        ("unique" in case.op.name or case.op.name == "mode")
        and np.isnan((input := op_cases.operands_of(case)[0][0]).window(input.before).astype(float)).any()
    ),
    "its histc finds the bins of halves in half": lambda case: case.op.name == "histc" and case.dtype.is_half,
    "its index_reduce fails an assertion where a slice is one element": lambda case: (
        case.op.name == "index_reduce" and case.scene == "single"
    ),
    "its embedding_bag takes its indices and offsets to be contiguous": lambda case: (
        "embedding_bag" in case.op.name and {"gapped", "expanded"} & set(SCENES[case.scene].inputs)
    ),
    "its LSTM needs oneDNN's own workspace; test_against_engine.py runs it": lambda case: (
        case.op.name.startswith("mkldnn_rnn")
    ),
    "its addbmm_ resizes a `self` that is too small": lambda case: (
        case.op.name == "addbmm" and case.form is Form.INPLACE
    ),
}


@pytest.fixture(scope="module")
def seed(pytestconfig):
    return pytestconfig.getoption("--op-seed")


@pytest.fixture
def cases(op, seed, pytestconfig):
    count = pytestconfig.getoption("--op-cases")
    if count == "all":
        return op_cases.all_cases(op)
    # A case of a layer takes many kernels.
    return op_cases.some_cases(op, -(-int(count) // 5) if op.family == "network" else int(count), seed)


@pytest.fixture(autouse=True)
def poisoned_memory_and_two_threads(monkeypatch):
    memory, threads = memory_of(CPU), engine.get_num_threads()
    allocate = memory.allocate

    def allocate_poisoned(nbytes):
        address, owner = allocate(nbytes)
        ctypes.memset(address, POISON, nbytes)
        return address, owner

    monkeypatch.setattr(memory, "allocate", allocate_poisoned)
    engine.set_num_threads(2)
    yield
    engine.set_num_threads(threads)


class EngineRun:
    """One case on the engine: its results, or the rejection, and what the reference expected."""

    def __init__(self, case, draw=0):
        self.case, op = case, case.op
        self.args, self.kwargs = op_cases.operands_of(case, draw)
        self.inputs, self.outs, self.error, self.evaluation = [], [], None, None
        args, kwargs = convert((self.args, self.kwargs), self._tensor)
        _, arguments = bind(op, args, dict(kwargs))
        receiver = op_cases.receiver_position(op)
        self.refusal, out = refusal_of_inputs(op, arguments), None
        try:
            if case.form in (Form.INPLACE, Form.OUT) and Form.FUNCTION in op.forms:
                with engine.plan_only(not needs_a_run(op, arguments)):
                    planned = tensors_in([op_cases.call_engine(op, Form.FUNCTION, args, kwargs)])
                if case.form is Form.OUT:
                    kwargs["out"] = self._make_out(planned)
                target = tensors_in([kwargs.get("out") if case.form is Form.OUT else args[receiver]])[0]
                self.refusal = self.refusal or refusal_of_target(op, case.form, arguments, planned[0], target)
            out = args[receiver] if case.form is Form.INPLACE else kwargs.get("out")
            if op.reference and not self.refusal:
                self.evaluation = evaluate(op, arguments, out)
            self.results = tensors_in([op_cases.call_engine(op, case.form, args, kwargs)])
        except engine.OpError as error:
            self.error = error
        else:
            assert all(a is b for a, b in zip(self.results, tensors_in([out]), strict=out is not None))

    def _tensor(self, value):
        if not isinstance(value, GuardedArray):
            return value
        self.inputs.append(value)
        return value.for_engine()

    def _make_out(self, planned):
        scene = SCENES[self.case.scene]
        for tensor in planned:
            dtype = op_cases.wider(tensor.dtype) if scene.mixes_dtypes else tensor.dtype
            self.outs.append(GuardedArray(tensor.shape, dtype, scene.out))
        self.kwargs["out"] = self.outs[0] if len(self.outs) == 1 else tuple(self.outs)
        return convert(self.kwargs["out"], GuardedArray.for_engine)

    def check_memory(self):
        """Inputs are only read, and an output is written nowhere but in its elements."""
        written = (
            [self.args[op_cases.receiver_position(self.case.op)]]
            if self.case.form is Form.INPLACE
            else self.outs
        )
        for operand in self.inputs + self.outs:
            assert operand.is_intact(but_for_window=operand in written and not self.error), "a stray write"


def check_each(cases, check, seed):
    failures = []
    for case in cases:
        try:
            check(case)
        except Exception as error:
            error.add_note(f"case: {case}")
            failures.append(error)
    if failures:
        listing = "\n".join(f"{error.__notes__[-1]}: {error}"[:300] for error in failures[:30])
        raise AssertionError(
            f"{len(failures)} of {len(cases)} failed (--op-seed {seed}):\n{listing}"
        ) from failures[0]


def assert_within(actual, expected, allowed):
    if actual.dtype == bool:
        assert actual.view(np.uint8).max(initial=0) <= 1, "a bool was left unwritten"
    wrong = mismatches(actual, expected, allowed)
    if wrong.any():
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        bound = np.broadcast_to(allowed, wrong.shape)[at]
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} differ; first {actual[at]}, not {expected[at]} ± {bound:.3g}"
        )


def check_against_reference(run):
    run.check_memory()
    assert (run.error and run.error.kind) == run.refusal, run.error or f"no {run.refusal} error was raised"
    if run.evaluation:
        expected, allowed = run.evaluation.expected(), allowed_errors(run.evaluation)
        for result, values, bound in zip(run.results, expected, allowed, strict=True):
            assert (result.shape, result.dtype.numpy) == (values.shape, values.dtype)
            assert_within(read_array(result), values, bound)


def check_against_torch(torch, run):
    def translated(value):
        if isinstance(value, GuardedArray):
            return value.for_torch(torch)
        if isinstance(value, DType | MemoryFormat):
            return getattr(torch, value.name if isinstance(value, DType) else value.value)
        return value

    case = run.case
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs = op_cases.call_torch(
                torch, case.op, case.form, *convert((run.args, run.kwargs), translated)
            )
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        # The engine takes `out=` with every overload, and PyTorch's binding with only some.
        lacks_out = case.form is Form.OUT and isinstance(error, TypeError)
        assert run.error or lacks_out, f"PyTorch refuses this: {error}"
        return
    assert not run.error, f"PyTorch accepts this: {run.error}"
    theirs = [theirs] if isinstance(theirs, torch.Tensor) else [x for x in theirs if x is not None]
    for ours, other in zip(run.results, theirs, strict=True):
        assert (ours.shape, f"torch.{ours.dtype}") == (tuple(other.shape), str(other.dtype))
        if case.form is not Form.OUT:  # PyTorch's linear lays a well-shaped `out=` out afresh
            assert telling_strides(ours) == telling_strides(other), (
                f"strides {ours.stride()}, not {other.stride()}"
            )
    if run.evaluation:
        bounds = allowed_errors(run.evaluation, rounds_each_step=bool(case.op.pointwise))
        for ours, other, bound in zip(run.results, theirs, bounds, strict=True):
            if case.op.scratch_result is not None and ours is run.results[case.op.scratch_result]:
                continue
            if is_any_of_ties(run, ours):
                continue  # the reference has held the positions to the engine's own rule
            other = other.resolve_conj().resolve_neg()
            values = widened((other.float() if other.dtype is torch.bfloat16 else other).numpy())
            assert_within(read_array(ours), values, 2 * bound + torch_slack(run, values))


def is_any_of_ties(run, result):
    op = run.case.op
    holds_positions = "out" in op.roles or result is not run.results[0]
    return op.has(Trait.ANY_OF_TIES) and holds_positions and not run.kwargs.get("stable")


def telling_strides(tensor):
    return [
        stride
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        if size > 1 and tensor.numel()
    ]


def torch_slack(run, values):
    """PyTorch's own error: it cancels in the tails of activations, and some half kernels round every step."""
    inexact = [x.dtype for x in run.inputs + run.results if x.dtype.is_inexact]
    if not inexact or not (run.case.op.name in BOUNDS or inexact[0].is_complex):
        return 0
    return 4 * max(map(epsilon, inexact)) * (1 + np.nan_to_num(np.abs(values), posinf=0))


@every_op
@pytest.mark.filterwarnings("ignore:.* has no degrees of freedom")
def test_against_reference_and_torch(op, cases, seed):
    def check(case):
        run = EngineRun(case)
        check_against_reference(run)
        # The same call on other memory and values, which takes the shortcut if there is one.
        repeat = EngineRun(case, draw=1)
        check_against_reference(repeat)
        if not (run.error or repeat.error or op.has(Trait.SIZED_BY_DATA)):
            assert [x.meta for x in repeat.results] == [x.meta for x in run.results]
        if torch and op_cases.torch_has(torch, op) and not any(test(case) for test in DIFFERENCES.values()):
            check_against_torch(torch, run)

    torch = import_module("torch") if find_spec("torch") else None
    check_each(cases, check, seed)


def test_every_bound_belongs_to_an_op():
    assert set(BOUNDS) <= set(OPS)


def test_torch_was_there_to_compare_with():
    torch = pytest.importorskip("torch", reason="the records were compared with their references alone")
    assert all(op_cases.torch_has(torch, op) for op in RECORDS if op.family not in ("view", "copy"))


def plan_sample(op, sample, dtype):
    case = Case(op, sample, dtype, op_cases.first_form(op), "contiguous")
    args, kwargs = convert(
        op_cases.operands_of(case), lambda x: x.for_engine() if isinstance(x, GuardedArray) else x
    )
    with engine.plan_only():
        op_cases.call_engine(op, case.form, args, kwargs)


def accepts(op, sample, dtype):
    try:
        plan_sample(op, sample, dtype)
    except engine.OpError:
        return False
    return True


@every_op
def test_record_lists_exactly_the_dtypes_that_it_accepts(op):
    samples = range(len(op.samples))
    assert all(any(accepts(op, sample, dtype) for dtype in op.dtypes) for sample in samples)
    assert all(any(accepts(op, sample, dtype) for sample in samples) for dtype in op.dtypes)
    for dtype in set(ALL) - set(op.dtypes):
        with pytest.raises(engine.OpError) as refusal:
            plan_sample(op, 0, dtype)
        assert refusal.value.kind == "dtype"


@pytest.mark.parametrize(
    "op", [op for op in RECORDS if op.family not in ("view", "factory")], ids=lambda op: op.name
)
def test_ops_that_compute_have_a_reference(op):
    assert op.reference or op.has(Trait.RANDOM)

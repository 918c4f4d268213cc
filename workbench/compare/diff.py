"""`diff`: a program on the engine and on other backends, call by call from the same bytes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.core.device import META, Device, as_device
from opscope.engine.core.dtypes import DType, from_numpy_dtype
from opscope.engine.core.errors import REJECTIONS, OpError
from opscope.engine.core.modes import modes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.calls import substituting
from opscope.engine.dispatch.trace import OpCall, label_of, running_trace
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.floats import Array, epsilon, mismatches, widened
from opscope.workbench.accuracy.policies import Tolerance, given_or_to_scale
from opscope.workbench.compare import plans
from opscope.workbench.compare.call_diff import CallJudge, quoted
from opscope.workbench.compare.conversions import Copier, contents_of, tensors_within
from opscope.workbench.compare.diff_report import ALL_NAN, CallDiff, Comparison, DiffReport, Mismatch
from opscope.workbench.compare.gradients import Key, Leaves, rounding_of_gradients
from opscope.workbench.compare.lockstep import (
    Progress,
    is_drawn,
    is_view,
    no_progress,
    operands_of,
    run_call,
    run_with,
    with_tensors,
)
from opscope.workbench.compare.mirror import Mirror
from opscope.workbench.compare.registered import RegisteredJudge
from opscope.workbench.compare.sides import Side, backend_names, side_named
from opscope.workbench.compare.slopes import Differentiated
from opscope.workbench.compare.values import compare_values
from opscope.workbench.language import Call, Program, ProgramError, Run
from opscope.workbench.language.arrays import load_array

_OPS_OWN = Tolerance()


def diff_program(
    program: Program,
    against: Iterable[str] = ("reference",),
    device: Device | str = "cpu",
    seed: int = 0,
    tolerance: Tolerance = _OPS_OWN,
    progress: Progress = no_progress,
) -> DiffReport:
    """Raises OpError for a missing backend, and for a program that fails other than by a rejected call."""
    device = side_named(as_device(device).type).device
    sides = [side_named(name, device) for name in backend_names(against)]
    report = DiffReport(device.type, [])
    for side in sides:
        differ = _Differ(side, device, tolerance, progress)
        run = run_with(program, device, seed, differ.around)
        if (error := run.error) and error.kind not in REJECTIONS:
            raise error
        report.error = error and ProgramError.of(error, error.span)
        report.comparisons.append(differ.finished(run, seed))
    return report


def diff_files(actual: Path, expected: Path, tolerance: Tolerance = _OPS_OWN) -> DiffReport:
    """Two `.npy` files. Unless `tolerance` is set, it follows the coarser dtype."""
    ours, theirs = load_array(actual), load_array(expected)
    dtypes = [from_numpy_dtype(array.dtype) for array in (ours, theirs)]
    comparison, diff = Comparison(str(expected), calls=1), CallDiff(1, None)
    if dtypes[0] is not dtypes[1]:
        diff.mismatches.append(Mismatch("dtype", f"the dtypes differ: {dtypes[0]} and {dtypes[1]}"))
    if ours.shape != theirs.shape:
        diff.mismatches.append(Mismatch("shape", f"the shapes differ: {ours.shape} and {theirs.shape}"))
    else:
        dtype = max(dtypes, key=lambda one: epsilon(one) if one.is_inexact else 0)
        allowed = given_or_to_scale(tolerance, theirs, dtype)
        diff.add_values(found := compare_values("the array", dtype, ours, theirs, allowed))
        if found.is_all_nan:
            comparison.leave_out(f"{found.label} {ALL_NAN}")
    comparison.last, comparison.divergences = diff, [diff] if diff.mismatches else []
    return DiffReport(str(actual), [comparison])


class _Gradient(NamedTuple):
    diff: CallDiff
    key: Key
    label: str
    dtype: DType
    ours: Array
    theirs: Array


class _Differ:
    def __init__(self, side: Side, device: Device, tolerance: Tolerance, progress: Progress) -> None:
        self._side = side
        self._device = device
        self._tolerance = tolerance
        self._progress = progress
        self._mirror = Mirror(side, device)
        self._comparison = Comparison(side.name)
        self._diffs: list[CallDiff] = []
        self._leaves = Leaves()
        self._gradients: list[_Gradient] = []
        self._differentiated: list[tuple[Differentiated, dict[int, str]]] = []  # with their operands' labels
        self._compares_values = False

    def around(self, call: Call) -> Any:
        self._progress(f"{self._side.name}: {quoted(call)}")
        self._leaves.notice(call)
        if _is_on_meta(call):
            self._comparison.leave_out(f"{quoted(call)} is not compared: a meta tensor has no values")
            return run_call(call)
        if call.has(Trait.USER_CODE) and self._side.name in ("reference", "numpy"):
            result = self._by_its_reference(call)
        elif self._mirror.takes(call):
            result = self._on_both_sides(call)
        else:
            result = run_call(call)
            self._pass_over(call, result)
        if not self._mirror.follows_autograd:
            self._mirror.forget_history()
        if not self._side.has_names and any(tensor.has_names() for tensor in tensors_within(result)):
            library = "NumPy" if self._side.library == "numpy" else "this PyTorch"
            self._comparison.note(f"{library} has no named tensors, so names are not compared")
        return result

    def finished(self, run: Run, seed: int) -> Comparison:
        """Gradients are judged last, since measuring their rounding runs the program again."""
        rounding: dict[Key, Array] | None = None
        for diff, key, label, dtype, ours, theirs in self._gradients:
            allowed = given_or_to_scale(self._tolerance, theirs, dtype)
            if not self._tolerance.is_set and mismatches(ours, theirs, allowed).any():
                self._progress("measuring the rounding of the gradients")
                rounding = rounding or rounding_of_gradients(run.program, self._device, seed)
                allowed = allowed + rounding.get(key, 0)
            found = compare_values(label, dtype, ours, theirs, allowed)
            if found.mismatched or not diff.mismatches:  # two sides with one wrong derivative prove nothing
                diff.add_values(found)
            if found.is_all_nan:
                self._comparison.leave_out(f"{label} {ALL_NAN}")
        comparison = self._comparison
        if not (self._compares_values or comparison.not_compared or run.error):
            comparison.leave_out("nothing is compared: the program only makes or describes its inputs")
        comparison.calls = len(self._diffs)
        comparison.divergences = [diff for diff in self._diffs if diff.mismatches]
        comparison.last = next((diff for diff in reversed(self._diffs) if diff.values), None)
        return comparison

    def _by_its_reference(self, call: Call) -> Any:
        operands, before = operands_of(call), _on_copies(call)
        wanted = {k: label_of(x, "an operand") for k, x in enumerate(operands) if x.requires_grad}
        twin_call = self._mirror.translated(call) if wanted and self._mirror.follows_autograd else None
        versions = [tensor.storage.version for tensor in operands]
        ours, diff = run_call(call), CallDiff(len(self._diffs) + 1, call.span)
        twins = operands_of(before)
        judge = RegisteredJudge(call, before, twins, self._side, self._tolerance, diff, self._comparison)
        judge.judge_result(ours, _written(operands, versions))
        if diff.values or diff.mismatches:
            self._diffs.append(diff)
            self._compares_values = True
        if twin_call is None:
            self._mirror.pass_over(call, ours)
            return ours
        with self._side.active(), substituting(None):  # only to carry the history on
            self._catch_up(call, ours, run_call(twin_call), operands)
        if modes.grad_enabled and diff.values and not diff.mismatches:
            device = operands[next(iter(wanted))].device
            self._differentiated.append((Differentiated(before, list(wanted), ours, device), wanted))
        return ours

    def _check_derivatives(self, diff: CallDiff) -> None:
        for recorded, labels in self._differentiated:
            title = f"the derivative of {quoted(recorded.call)}"
            try:
                with self._side.active(), substituting(None):
                    found = recorded.after_backward()
            except OpError as error:
                self._comparison.leave_out(f"{title} is not compared: {error}")
                continue
            for operand, tried in found.items():
                what = f"{title} for `{labels[operand]}`"
                if problem := next(filter(None, (slopes.problem for slopes in tried)), None):
                    diff.mismatches.append(Mismatch("values", f"{what} {problem}"))
                elif operand not in recorded.told:
                    self._comparison.leave_out(f"{what} is not compared: its reference has no clear slope")
                elif not all(slopes.is_whole for slopes in tried):
                    self._comparison.note(f"{what} is not compared where its reference has no clear slope")

    def _on_both_sides(self, call: Call) -> Any:
        operands = operands_of(call)
        versions = [tensor.storage.version for tensor in operands]
        theirs_call = self._mirror.translated(call)
        twins = [self._mirror.twin(tensor) for tensor in operands]
        before = call if is_view(call) or not operands else _on_copies(call)
        first = len(running_trace().calls)
        ours, our_error = _attempt(call)
        if our_error and our_error.kind not in REJECTIONS:
            raise our_error
        with self._side.active():
            theirs, their_error = _attempt(theirs_call)
        traced: list[OpCall] = running_trace().calls[first:]
        is_undefined = any("is undefined" in text for made in traced for text in made.warnings)
        diff = CallDiff(len(self._diffs) + 1, call.span)
        if our_error or their_error:
            self._errors(call, diff, our_error, their_error, is_undefined)
            if our_error:
                raise our_error
            self._pass_over(call, ours)
            return ours
        self._diffs.append(diff)
        self._compares_values |= not is_drawn(call)
        if call.name == "backward":
            self._check_derivatives(diff)
            self._collect_gradients(diff)
            return ours
        written = _written(operands, versions)
        judge = CallJudge(
            call, before, twins, self._side, self._tolerance, diff, self._comparison, is_undefined
        )
        judge.judge(ours, theirs, written)
        self._check_plans(traced, diff)
        self._catch_up(call, ours, theirs, operands if diff.mismatches else written)
        return ours

    def _catch_up(self, call: Call, ours: Any, theirs: Any, stale: list[Tensor]) -> None:
        if self._mirror.follows_autograd:
            for mine, other in zip(tensors_within(ours), tensors_within(theirs), strict=False):
                self._mirror.adopt(mine, other, is_written=False)
            for tensor in stale:
                self._mirror.refresh(tensor)

    def _pass_over(self, call: Call, result: Any) -> None:
        if call.name == "backward":
            self._leaves.after_backward()
            why = "NumPy has no autograd" if self._side.library == "numpy" else "it could not make every call"
            self._comparison.leave_out(f"gradients are not compared on {self._side.name}: {why}")
        self._mirror.pass_over(call, result)

    def _errors(
        self, call: Call, diff: CallDiff, ours: OpError | None, theirs: OpError | None, is_undefined: bool
    ) -> None:
        side = self._side
        if theirs and theirs.kind == "unsupported":
            self._comparison.leave_out(f"{quoted(call)} is not compared: {theirs}")
            return
        self._diffs.append(diff)
        if ours and theirs and (side.library != "engine" or ours.kind == theirs.kind):
            self._comparison.note(f"{quoted(call)}: {side.name} refuses it too")
            return
        if ours and theirs:
            message = f"refused as `{ours.kind}` here, and as `{theirs.kind}` on {side.name}: {theirs}"
        elif ours:
            message = f"{side.name} accepts what the engine refuses: {ours}"
        else:
            message = f"{side.name} refuses what the engine accepts: {theirs}"
        kind = ours and ours.kind
        is_known = (
            side.library == "numpy"
            or is_undefined
            or (kind == "names" and not side.has_names)
            or (kind == "overlap" and side.library == "torch")
            or (kind == "autograd" and not self._mirror.follows_autograd)
        )
        if is_known and not ours:
            self._comparison.leave_out(f"{quoted(call)} is not compared: {message}")
        elif is_known:
            self._comparison.note(f"{quoted(call)}: {message}")
        else:
            diff.mismatches.append(Mismatch("error", message))

    def _check_plans(self, traced: list[OpCall], diff: CallDiff) -> None:
        if self._side.library != "torch":
            return
        for step in (made.main_step for made in traced):
            if step is None or not plans.can_compare(step):
                continue
            if plans.real_iterator() is None:
                self._comparison.note("plans are not compared: PyTorch exposes its iterator from 2.13 on")
                return
            self._comparison.plans += 1
            with self._side.active():
                diff.mismatches += [Mismatch("plan", text) for text in plans.plan_differences(step)]

    def _collect_gradients(self, diff: CallDiff) -> None:
        if self._side.name == "reference":
            self._comparison.note("the reference shares the built-in ops' derivatives; torch has its own")
        pairs = [(key, x, self._mirror.twin(x).grad) for key, x in self._leaves.after_backward().items()]
        for key, leaf, theirs in pairs:
            label = f"`{label_of(leaf, 'a leaf')}.grad`"
            if (leaf.grad is None) != (theirs is None):
                lacking = "the engine" if leaf.grad is None else self._side.name
                diff.mismatches.append(Mismatch("values", f"{label} is None on {lacking} alone"))
            elif theirs is not None:
                values = (widened(contents_of(grad).values) for grad in (leaf.grad, theirs))
                self._gradients.append(_Gradient(diff, key, label, leaf.dtype, *values))
                if not self._mirror.adopt(leaf.grad, theirs):
                    self._mirror.forget_history()


def _attempt(call: Call) -> tuple[Any, OpError | None]:
    try:
        return run_call(call), None
    except OpError as error:
        return None, error


def _written(operands: list[Tensor], versions: list[int]) -> list[Tensor]:
    return [x for x, version in zip(operands, versions, strict=True) if x.storage.version != version]


def _is_on_meta(call: Call) -> bool:
    given = (*call.args, *call.kwargs.values(), *(tensor.device for tensor in operands_of(call)))
    return any(isinstance(value, Device | str) and str(value) == META.type for value in given)


def _on_copies(call: Call) -> Call:
    return with_tensors(call, Copier("engine"))

"""The stage that settles dtypes and the device, and makes the CPU's cast temporaries."""

from opscope.engine.core.device import CPU, Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.promotion import Rank, can_cast, common_dtype
from opscope.engine.iterator.ordering import preserved_strides
from opscope.engine.iterator.plan import Operand, Plan, Result, listed

_RANK_WORDS = {Rank.NUMBER: "a Python number", Rank.ZERO_DIM: "0-dim"}


def compute_types(plan: Plan) -> Result:
    config = plan.config
    casts = config.promote_inputs_to_common_dtype or config.cast_common_dtype_to_outputs
    if config.check_all_same_dtype and not casts:
        _check_same_dtype(plan)
    common, summary, reasons = _common_dtype(plan)
    if common and config.promote_integer_inputs_to_float and not common.is_inexact:
        summary, common = f"this op lifts {common} to {plan.default_dtype}", plan.default_dtype
    device = _common_device(plan)
    operands = []
    for operand in plan.operands:
        if operand.meta is None:
            operand = operand._replace(target_dtype=_new_output_dtype(plan, operand, common))
        elif common and operand.meta.dtype is not common and not operand.is_mask:
            operand, reason = _reconcile(plan, operand, common, device)
            reasons += [reason] if reason else []
        operands.append(operand)
    plan = plan._replace(operands=tuple(operands), common_dtype=common, device=device)
    if copies := [op for op in operands if op.temporary and not op.is_number]:
        summary += f"; ATen makes a cast temporary for {listed(copies)}"
    return Result(plan, summary, tuple(reasons))


def rank_of(meta: TensorMeta, is_number: bool) -> Rank:
    return Rank.NUMBER if is_number else Rank.TENSOR if meta.ndim else Rank.ZERO_DIM


def _check_same_dtype(plan: Plan) -> None:
    typed = [(op, op.meta.dtype) for op in plan.inputs + plan.outputs if op.meta and not op.is_mask]
    for operand, dtype in typed[1:]:
        if dtype is not typed[0][1]:
            raise OpError(
                "dtype", f"{operand} is {dtype} but {typed[0][0]} is {typed[0][1]}, and this op does not cast"
            )


def _common_dtype(plan: Plan) -> tuple[DType | None, str, list[str]]:
    inputs = [
        (op, op.iterated.dtype, rank_of(op.iterated, op.is_number))
        for op in plan.inputs
        if op.iterated and not op.is_mask
    ]
    distinct = dict.fromkeys(dtype for _, dtype, _ in inputs)
    if not inputs:
        return None, "there is no input to take a dtype from", []
    if not plan.config.promote_inputs_to_common_dtype and len(distinct) > 1:
        return None, "the inputs differ in dtype, and this op does not promote", []
    common = common_dtype(((dtype, rank) for _, dtype, rank in inputs), plan.default_dtype)
    if list(distinct) == [common]:
        return common, f"every input is {common}", []
    top = max(rank for _, _, rank in inputs)
    reasons = [
        f"{op} is {_RANK_WORDS[rank]}, so it counts only if its kind ({dtype.kind.name.lower()}) is higher"
        for op, dtype, rank in inputs
        if rank < top
    ]
    described = listed(f"a Python {d.kind.name.lower()}" if op.is_number else d for op, d, _ in inputs)
    return common, f"the common dtype of {described} is {common}", reasons


def _common_device(plan: Plan) -> Device:
    config = plan.config
    placed = [(op, op.meta) for op in plan.operands if op.meta]
    host, device = next(((op, m.device) for op, m in placed if m.device is not CPU), (None, CPU))
    if config.check_all_same_device:
        cpu_scalars_left = int(config.allow_cpu_scalars)
        for operand, meta in placed:
            if meta.device is device or operand.is_number:
                continue
            if meta.device is CPU and not meta.ndim and not operand.is_output and cpu_scalars_left:
                cpu_scalars_left -= 1
                continue
            raise OpError(
                "device", f"{host} is on {device} but {operand} is on {meta.device}; move one with to()"
            )
    return config.static_device or device


def _new_output_dtype(plan: Plan, output: Operand, common: DType | None) -> DType:
    dtype = output.target_dtype or plan.config.static_dtype or common
    if dtype is None:
        raise OpError("dtype", f"{output} has no dtype: the inputs have none in common, and none is declared")
    return dtype


def _reconcile(plan: Plan, operand: Operand, common: DType, device: Device) -> tuple[Operand, str | None]:
    """Deal with an operand that is not of the common dtype."""
    config, meta = plan.config, operand.meta
    assert meta
    if operand.is_output and config.enforce_safe_casting_to_output and not can_cast(common, meta.dtype):
        raise OpError(
            "dtype", f"the result is {common}, which cannot be cast to the {meta.dtype} of {operand}"
        )
    if not (
        config.cast_common_dtype_to_outputs if operand.is_output else config.promote_inputs_to_common_dtype
    ):
        return operand, None
    if device is not CPU:
        return operand, f"{operand} stays {meta.dtype}: on {device} the kernel casts it"
    if operand.is_output:
        temporary = meta.replace(dtype=common, strides=None)
        reason = f"the result goes to a row-major {common} temporary, and is then copied into {operand}"
    else:
        temporary = meta.replace(dtype=common, strides=preserved_strides(meta))
        reason = f"{operand} is first copied from {meta.dtype} to a {common} temporary"
        if temporary.strides != meta.strides:
            reason += f", with element strides {temporary.strides} in place of {meta.strides}"
    return operand._replace(temporary=temporary), None if operand.is_number else reason

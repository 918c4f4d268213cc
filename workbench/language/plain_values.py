"""The language's own work on what is not a tensor: literal arithmetic and the built-in functions."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opscope.engine.core.device import CUDA, CUDA_SIM, Device
from opscope.engine.core.dtypes import DType, epsilon, float32, smallest_normal
from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.core.modes import chosen_device, modes
from opscope.workbench.language import limits
from opscope.workbench.language.limits import ItemBudget
from opscope.workbench.language.names import MATH_FUNCTIONS, WITHOUT_EFFECT, GradMode, Record


def _round(number: float, digits: int | None = None) -> float:
    # Python would raise 10 to any power. No number that a program can hold has this many digits.
    return round(number, digits and max(digits, -limits.MAX_INTEGER_BITS))


# Python's own, where the argument holds no tensor: `max(2, 3)`, `sum(shape)`.
SHARED_WITH_TORCH: dict[str, Callable[..., Any]] = {
    "abs": abs, "min": min, "max": max, "sum": sum, "round": _round, "any": any, "all": all,
}  # fmt: skip


def operate(name: str, operands: Sequence[Any], budget: ItemBudget) -> Any:
    """Apply an operator, unless its result would be unreasonably large."""
    first, last = operands[0], operands[-1]
    if name == "mod" and isinstance(first, str):
        raise UsageError("string formatting is not part of the language")
    if name == "mul":
        for items, count in ((first, last), (last, first)):
            if isinstance(count, int):
                budget.spend_on(items, count)
    elif name == "add":
        budget.spend_on(first)
        budget.spend_on(last)
    elif isinstance(first, int) and isinstance(last, int) and first:
        if name == "pow":
            limits.check_integer_bits((abs(first).bit_length() - 1) * last)
        elif name == "lshift":
            limits.check_integer_bits(last)
    result = apply(vars(operator)[name], *operands)
    if isinstance(result, int):
        limits.check_integer_bits(result.bit_length())
    elif name == "getitem" and isinstance(last, slice):
        budget.spend_on(result)
    return result


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call one of Python's functions. Whatever it objects to is the program's mistake."""
    try:
        return function(*args, **kwargs)
    except OverflowError:
        raise OpError("limit", "the result is too large for a Python number") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from None


def call_builtin(name: str, args: Sequence[Any], kwargs: dict[str, Any], budget: ItemBudget) -> Any:
    if name == "range":
        numbers = apply(range, *args, **kwargs)
        budget.spend(apply(len, numbers))
        return list(numbers)
    try:
        result = apply(_BUILTINS[name], *args, **kwargs)
    except OpError as error:
        message = re.sub(r"^\S+\(\) ", "", str(error))  # Python's name for the function is not the program's
        raise error.reworded(f"{name}(): {message}") from None
    if isinstance(result, int):
        limits.check_integer_bits(result.bit_length())
    budget.spend_on(result)
    return result


def _print(*values: Any, sep: object = None, end: object = None, flush: object = None) -> Any:
    return values[0] if len(values) == 1 else values or None


def _device(type: str | Device, index: int | None = None) -> Device:
    return chosen_device(type if index is None else f"{type}:{index}")


def _number_info(name: str, dtype: DType = float32) -> Record:
    if not isinstance(dtype, DType) or not (dtype.is_inexact if name == "finfo" else dtype.is_integer):
        raise OpError("dtype", f"needs {'a floating-point' if name == 'finfo' else 'an integer'} dtype")
    fields = {"min": dtype.bounds[0], "max": dtype.bounds[1], "bits": 8 * dtype.real.itemsize}
    if dtype.is_inexact:
        tiny = smallest_normal(dtype)
        fields |= {"eps": epsilon(dtype), "tiny": tiny, "smallest_normal": tiny}
        fields["min"] = fields["min"] if dtype.is_signed else tiny
    return Record(f"{name}({dtype})", fields)


_BUILTINS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (float, int, bool, complex, list, tuple, slice)},
    **{f"math.{name}": function for name, function in MATH_FUNCTIONS.items()},
    "len": len,
    "print": _print,
    "device": _device,
    "Size": tuple,
    "finfo": partial(_number_info, "finfo"),
    "iinfo": partial(_number_info, "iinfo"),
    "get_default_dtype": lambda: float32,
    "is_available": lambda: modes.default_device in (CUDA, CUDA_SIM),  # --device decides, not the machine
    **dict.fromkeys(WITHOUT_EFFECT, lambda *args, **kwargs: None),
    "no_grad": lambda: GradMode(False),
    "enable_grad": lambda: GradMode(True),
    "inference_mode": lambda mode=True: GradMode(not mode),
    "set_grad_enabled": lambda mode: GradMode(bool(mode)),
}

"""Print the largest error of each maths op on the CPU, in units in the last place, as a Markdown table.

    python benchmarks/ulp_sweep.py [--every N] [OP ...]

It tries every Nth bit pattern of float32, so all signs, exponents, denormals and NaNs appear, and as many
float64 ones. PyTorch gets a column if it is installed. The exit status is 1 if an op is over its bound.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from scipy import special

BATCH = 1 << 20


class Case(NamedTuple):
    name: str
    exact: Callable[..., np.ndarray]  # called in a wider dtype
    bound: float = 2
    dtype: type = np.float32
    arity: int = 1
    floor: float = 0  # smaller results are measured in the ULP of this one


CASES = [
    *(Case(name, getattr(np, name)) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")),
    *(Case(name, getattr(np, name)) for name in ("sin", "cos", "tan", "asin", "acos", "atan")),
    *(Case(name, getattr(np, name)) for name in ("sinh", "cosh", "tanh")),
    Case("erf", special.erf),
    *(Case(name, getattr(np, name), arity=2) for name in ("pow", "atan2", "hypot")),
    Case("fmod", np.fmod, bound=0, arity=2),
    Case("sigmoid", special.expit, bound=4),
    Case("silu", lambda x: x * special.expit(x), bound=4),
    Case("gelu", lambda x: x * special.ndtr(x), bound=4, floor=2.0**-122),
    *(Case(name, getattr(np, name), dtype=np.float64) for name in ("exp", "log")),
]


def ulp_errors(result: np.ndarray, exact: np.ndarray, floor: float = 0) -> np.ndarray:
    """Infinite where a NaN or the sign of a zero is wrong. An infinity counts as the next power of two."""
    info = np.finfo(result.dtype)
    limit = exact.dtype.type(2) ** info.maxexp
    wanted, got = np.clip(exact, -limit, limit), np.clip(result.astype(exact.dtype), -limit, limit)
    size = np.clip(abs(wanted), max(floor, info.smallest_normal), info.max)
    errors = np.ldexp(abs(got - wanted), info.nmant + 1 - np.frexp(size)[1]).astype(float)
    errors[(exact == 0) & (np.signbit(result) != np.signbit(exact))] = np.inf
    errors[np.isinf(exact) & (result != exact)] = np.inf
    errors[np.isnan(errors)] = np.inf
    errors[np.isnan(exact) & np.isnan(result)] = 0
    return errors


def special_values(dtype: type) -> np.ndarray:
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, 2**24 - 1, 1e30, info.max]
    return np.array([sign * size for size in (*sizes, np.inf, np.nan) for sign in (1, -1)], dtype)


def partners(name: str, x: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Second arguments that keep most results finite and interesting."""
    if name == "pow":
        y = generator.uniform(-155, 130, x.size) / np.log2(abs(x))
        return np.where(x < 0, np.rint(y), y).astype(x.dtype)
    if name == "fmod":  # quotients of every length
        return (x * np.exp2(generator.random(x.size) * (-150 - np.log2(abs(x))))).astype(x.dtype)
    return (x * np.exp2(generator.normal(0, 4, x.size)) * generator.choice([-1, 1], x.size)).astype(x.dtype)


def arguments_of(case: Case, every: int) -> Iterator[list[np.ndarray]]:
    specials = special_values(case.dtype)
    yield [grid.ravel() for grid in np.meshgrid(*[specials] * case.arity)]
    generator = np.random.default_rng(0)
    for start in range(0, 2**32, every * BATCH):
        bits = np.arange(start, min(start + every * BATCH, 2**32), every, np.uint64)
        x = bits.astype(np.uint32).view(np.float32)
        if case.dtype is np.float64:  # half over all exponents, and half near 1, where most of the work is
            noise = generator.integers(0, 2**32, x.size, np.uint64)
            near = (x.astype(float).view(np.uint64) | noise >> np.uint64(3)).view(float)
            x = np.where(noise % 2, near, (bits << np.uint64(32) | noise).view(float))
        yield [x, partners(case.name, x, generator)] if case.arity == 2 else [x]


@np.errstate(all="ignore")
def worst_errors(case: Case, functions: list[Callable], every: int) -> list[tuple[float, list[float]]]:
    """For each function over arrays, its largest error and the arguments that gave it."""
    worst = [(0.0, [])] * len(functions)
    wide = np.float64 if case.dtype is np.float32 else np.longdouble
    for arguments in arguments_of(case, every):
        exact = case.exact(*(x.astype(wide) for x in arguments))
        for k, function in enumerate(functions):
            errors = ulp_errors(function(*arguments), exact, case.floor)
            at = errors.argmax()
            worst[k] = max(worst[k], (errors[at], [float(x[at]) for x in arguments]))
    return worst


def over_arrays(library: str, name: str) -> Callable:
    module = import_module(library)
    op = getattr(module, name, None) or getattr(module.nn.functional, name)
    return lambda *arrays: op(*map(module.from_numpy, arrays)).numpy()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--every", type=int, default=251, metavar="N", help="1 tries every float32")
    parser.add_argument("ops", nargs="*", metavar="OP")
    options = parser.parse_args()
    libraries = ["engine", "torch"] if find_spec("torch") else ["engine"]
    print("| Op | Dtype | Bound | opscope | Worst at |" + " PyTorch |" * (len(libraries) - 1))
    print("|---" * (4 + len(libraries)) + "|")
    within = True
    for case in CASES:
        if not options.ops or case.name in options.ops:
            functions = [over_arrays(library, case.name) for library in libraries]
            (error, arguments), *others = worst_errors(case, functions, options.every)
            cells = [case.name, case.dtype.__name__, case.bound, f"{error:.2f}"]
            cells += [", ".join(f"{x:.9g}" for x in arguments), *(f"{each:.3g}" for each, _ in others)]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
            within &= error <= case.bound
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())

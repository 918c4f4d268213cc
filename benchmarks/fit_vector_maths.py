"""Fit the polynomials of the CPU's vector maths, and print the module that holds them.

    python benchmarks/fit_vector_maths.py > engine/backends/cpu/vector_maths/coefficients.py

Each fit minimises the largest relative error by Lawson's reweighted least squares. The float64 fits
need a `long double` wider than float64, as on x86-64 Linux.
"""

import numpy as np
from scipy import special

LN2 = np.log(np.longdouble(2))
PI = 4 * np.arctan(np.longdouble(1))
HEADER = '''"""Polynomial coefficients, lowest power first. Written by benchmarks/fit_vector_maths.py."""

# fmt: off'''


def grid(low: float, high: float) -> np.ndarray:
    angles = (np.arange(600, dtype=np.longdouble) + 0.5) * PI / 600
    return (low + high) / 2 - (high - low) / 2 * np.cos(angles)


def powers(x: np.ndarray, count: int) -> np.ndarray:
    return x[:, None] ** np.arange(count)


def minimax(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The weights of the basis columns that make the largest miss of `target` least."""
    scale = abs(basis).max(axis=0)
    weights, solution = np.ones(len(target)), np.zeros(basis.shape[1], np.longdouble)
    for _ in range(200):
        root = np.sqrt(weights / weights.max())
        system = (basis / scale * root[:, None]).astype(float)
        solution += np.linalg.lstsq(system, ((target - basis @ solution) * root).astype(float))[0] / scale
        weights = weights * abs(target - basis @ solution) + 1e-300
        weights /= weights.max()
    return solution


def fit(count, dtype, exact, lead, factor, variable, size=None) -> tuple[list[float], float]:
    """P for `exact = lead + factor * P(variable)`. Each coefficient is rounded before the rest are fitted."""
    size = exact if size is None else size
    basis, target = powers(variable, count) * (factor / size)[:, None], (exact - lead) / size
    rounded = []
    for k in range(count):
        rounded.append(dtype(minimax(basis[:, k:], target)[0]))
        target = target - basis[:, k] * rounded[-1]
    return [float(str(c)) for c in rounded], float(abs(target).max())


def fit_ratio(above: int, below: int, exact, x, size) -> tuple[list[float], list[float], float]:
    """P and a monic Q for `exact = P(x) / Q(x)`, in units of `size`, by linearising about the last Q."""
    divisor = (1 + x) ** (below - 1)
    for _ in range(8):
        basis = np.hstack([powers(x, above), -powers(x, below - 1) * exact[:, None]])
        solution = minimax(basis / (divisor * size)[:, None], x ** (below - 1) * exact / (divisor * size))
        p, q = solution[:above], np.append(solution[above:], 1)
        divisor = powers(x, below) @ q
    error = abs((powers(x, above) @ p / divisor - exact) / size).max()
    return list(map(float, p)), list(map(float, q)), float(error)


def in_float64(function, x: np.ndarray) -> np.ndarray:
    return function(x.astype(float)).astype(np.longdouble)


def fits():
    single, double = np.float32, np.float64
    r = grid(-0.3468, 0.3468)
    yield "EXP_32", "exp(r) = 1 + r + r^2 P(r)", *fit(5, single, np.exp(r), 1 + r, r * r, r)
    yield "EXP_64", "exp(r) = 1 + r + r^2 P(r)", *fit(10, double, np.exp(r), 1 + r, r * r, r)
    yield "EXPM1", "expm1(r) = r + r^2 P(r)", *fit(5, single, np.expm1(r), r, r * r, r)
    r = grid(-0.5, 0.5)
    yield "EXP2", "2^r = 1 + r P(r)", *fit(6, single, np.exp2(r), 1, r, r)
    s = grid(0, 0.1716)
    z, log = s * s, 2 * np.arctanh(s)
    yield "LOG_32", "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)", *fit(3, single, log, 2 * s, s * z, z)
    yield "LOG_64", "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)", *fit(7, double, log, 2 * s, s * z, z)
    yield "LOG2_WIDE", "log2((1 + s) / (1 - s)) = s P(s^2)", *fit(5, double, log / LN2, 0, s, z)
    x = grid(0, 1)
    z = x * x
    yield "SINH", "sinh(x) = x + x^3 P(x^2)", *fit(3, single, np.sinh(x), x, x * z, z)
    yield "ERF_NEAR", "erf(x) = x + x P(x^2)", *fit(7, single, in_float64(special.erf, x), x, x, z)
    yield "ATAN_WIDE", "atan(x) = x + x^3 P(x^2)", *fit(8, double, np.arctan(x), x, x * z, z)
    x = grid(0, 0.625)
    yield "TANH", "tanh(x) = x + x^3 P(x^2)", *fit(5, single, np.tanh(x), x, x**3, x * x)
    x = grid(0, 0.5)
    yield "ASIN", "asin(x) = x + x^3 P(x^2)", *fit(5, single, np.arcsin(x), x, x**3, x * x)
    t = grid(0, 0.251)
    yield "SIN_WIDE", "sin(2 pi t) = t P(t^2)", *fit(5, double, np.sin(2 * PI * t), 0, t, t * t)
    x = grid(0, 0.792)
    z = x * x
    yield "SIN", "sin(x) = x + x^3 P(x^2)", *fit(3, single, np.sin(x), x, x * z, z)
    yield "COS", "cos(x) = 1 + x^2 P(x^2)", *fit(4, single, np.cos(x), 1, z, z)
    x = grid(1, 4)
    tail = in_float64(special.erfc, x)
    yield "ERF_FAR", "erfc(x) = 2^P(x - 1)", *fit(7, single, np.log2(tail), 0, 1, x - 1, size=1 / tail)
    x = grid(0, 10.2)
    scaled = in_float64(special.erfcx, x)
    p, q, error = fit_ratio(5, 6, scaled, x, size=scaled)
    yield "ERFC_ABOVE", "erfc(x) = exp(-x^2) P(x) / Q(x)", p, error
    yield "ERFC_BELOW", "Q of the same", q, error
    x = grid(0, 5.5)
    divisor = 2 / in_float64(special.erfcx, x * np.sqrt(0.5))
    meaning = "erfc(x / sqrt(2)) / 2 = exp(-x^2 / 2) / (2 + x P(x - 2))"
    yield "NORMAL_NEAR", meaning, *fit(11, single, divisor, 2, x, x - 2)
    x = grid(0, 14.5)
    rest = np.log(in_float64(special.erfcx, x * np.sqrt(0.5)) * (1 + x))
    p, q, error = fit_ratio(5, 6, rest / x, x, size=1 / x)
    yield "NORMAL_ABOVE", "erfc(x / sqrt(2)) = exp(x P(x) / Q(x) - x^2 / 2) / (1 + x)", p, error
    yield "NORMAL_BELOW", "Q of the same", q, error


def main() -> None:
    print(HEADER)
    for name, meaning, coefficients, error in fits():
        print(f"# {meaning}, within {error:.1e}\n{name} = (")
        for start in range(0, len(coefficients), 4):
            print("    " + " ".join(f"{c!r}," for c in coefficients[start : start + 4]))
        print(")")


if __name__ == "__main__":
    main()

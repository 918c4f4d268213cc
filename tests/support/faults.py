"""Small faults to plant in an op, and the scales at which every tool must catch them."""

import numpy as np

SCALES = (1e-8, 1e-4, 1.0, 1e4, 1e8)


def one_wrong_element(result):
    """Works on NumPy arrays, and on tensors of the engine and of PyTorch."""
    wrong = result * 1
    wrong[tuple(size // 2 for size in result.shape)] *= 1.25
    return wrong


# From the right op and a near relative of it, each makes a wrong op.
FAULTS = {
    "sign": lambda right, relative: lambda *args: -right(*args),
    "swapped op": lambda right, relative: relative,
    "zeros": lambda right, relative: lambda *args: right(*args) * 0,
    "one wrong element": lambda right, relative: lambda *args: one_wrong_element(right(*args)),
}

# Each op of two square matrices, and its relative. They too work in all three libraries.
OPS = {
    "add": (lambda a, b: a + b, lambda a, b: a - b),
    "mul": (lambda a, b: a * b, lambda a, b: a * a),
    "sum": (lambda a, b: a.sum(1), lambda a, b: a.mean(1)),
    "matmul": (lambda a, b: a @ b, lambda a, b: b @ a),
}


def operands(scale, seed=0, side=8):
    """Two float32 matrices of normal values."""
    return tuple(np.float32(np.random.default_rng(seed).standard_normal((2, side, side)) * scale))

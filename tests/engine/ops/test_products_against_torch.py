"""Seeded random calls of every product, made here and in PyTorch."""

import random

import pytest

from opscope.engine.core import dtypes
from tests.support.torch_calls import Call, assert_agrees, random_tensor

# The dims of the addend (if there is one) and the factors, then of the result.
DIMS = {
    "mm": "mk kn mn",
    "mv": "mk k m",
    "bmm": "bmk bkn bmn",
    "dot": "k k ",
    "outer": "m n mn",
    "addmm": "mn mk kn mn",
    "addmv": "m mk k m",
    "baddbmm": "bmn bmk bkn bmn",
    "addbmm": "mn bmk bkn mn",
    "addr": "mn m n mn",
}
FORMS = {
    "matmul": [
        "k k ", "k kn n", "mk k m", "k bkn bn", "cbmk k cbm", "cbmk kn cbmn", "mk cbkn cbmn",
        "cbmk cbkn cbmn", "c1mk bkn cbmn", "1mk bkn bmn",
    ],
    "linear": ["k nk n", "mk nk mn", "bmk nk bmn", "mk k m"],
    **{name: [dims] for name, dims in DIMS.items()},
}  # fmt: skip
IN_PLACE = [f"{name}_" for name in DIMS if "add" in name]


def random_call(rng, name, dtype_names, *, faulty):
    *operands, result = rng.choice(FORMS[name.removesuffix("_")]).split(" ")
    sizes = {letter: rng.choice([1, 2, 3, 4, 0 if rng.random() < 0.4 else 3]) for letter in "cbmkn"} | {
        "1": 1
    }
    shapes = [[sizes[letter] for letter in word] for word in operands]
    dtype, options = rng.choice(dtype_names), {}
    if "add" in name:
        options = {"beta": rng.choice([0, 0, 1, 2, -1]), "alpha": rng.choice([1, 1, 2, -1])}
        if name not in IN_PLACE and sizes["k"] * sizes["m"]:  # PyTorch's empty addmv forgets to broadcast
            shapes[0] = [rng.choice([size, size, 1]) for size in shapes[0]][rng.choice([0, 0, 1, 3]) :]
    elif name == "linear" and operands[1] == "nk" and rng.random() < 0.5:
        shapes.append([sizes["n"]])
    if faulty and all(sizes.values()) and rng.random() < 0.15:
        shapes[1] = rng.choice([[*shapes[1][:-1], 5], [5, *shapes[1]], []])
    args = [
        random_tensor(
            rng, shape, dtype, special=not k and options.get("beta") == 0, expanded=name not in IN_PLACE
        )
        for k, shape in enumerate(shapes)
    ]
    if faulty and all(sizes.values()) and rng.random() < 0.1:
        args[1] = random_tensor(rng, shapes[1], rng.choice(dtype_names))
    if name not in (*IN_PLACE, "linear") and rng.random() < 0.3:
        shape = [sizes[letter] for letter in result] if rng.random() < 0.7 else [0]
        options["out"] = random_tensor(rng, shape, dtype, special=True, expanded=False)
        if name == "matmul":  # PyTorch's needs an `out` that it can view as one batch
            options["out"] = options["out"].contiguous()
    return Call(name, tuple(args), options)


@pytest.mark.parametrize("name", [*FORMS, *IN_PLACE])
def test_dtypes_strides_and_rejections(name):
    rng, names = random.Random(name), [dtype.name for dtype in dtypes.ALL[1:]]
    accepted = [assert_agrees(random_call(rng, name, names, faulty=True), values=False) for _ in range(120)]
    assert 60 < sum(accepted) < 120


@pytest.mark.parametrize("dtype", ["float32", "complex64", "int32", "float16"])
@pytest.mark.parametrize("name", [*FORMS, *IN_PLACE])
def test_values(name, dtype):
    rng = random.Random(name + dtype)
    for _ in range(40 if dtype == "float32" else 4):
        assert assert_agrees(random_call(rng, name, [dtype], faulty=False), values=True)

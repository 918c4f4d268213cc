"""Generated calls of every product, made here and in PyTorch."""

from functools import partial

import pytest
from hypothesis import strategies as st

from opscope.engine.core import dtypes
from tests.support.strategies import one_in, share_accepted
from tests.support.torch_calls import Call, assert_agrees, tensors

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


@st.composite
def calls(draw, name, dtype_names, *, faulty):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    *operands, result = pick(*FORMS[name.removesuffix("_")]).split(" ")
    sizes = {letter: pick(2, 3, 4, 1, 1, 2, 3, 3, 4, 0) for letter in "cbmkn"} | {"1": 1}
    shapes = [[sizes[letter] for letter in word] for word in operands]
    dtype, options, faulty = pick(*dtype_names), {}, faulty and all(sizes.values())
    if "add" in name:
        options = {"beta": pick(1, 0, 0, 2, -1), "alpha": pick(1, 1, 2, -1)}
        if name not in IN_PLACE and sizes["k"] * sizes["m"]:  # PyTorch's empty addmv forgets to broadcast
            shapes[0] = [pick(size, size, 1) for size in shapes[0]][pick(0, 0, 1, 3) :]
    elif name == "linear" and operands[1] == "nk" and draw(st.booleans()):
        shapes.append([sizes["n"]])
    if faulty and draw(one_in(6)):
        shapes[1] = pick([*shapes[1][:-1], 5], [5, *shapes[1]], [])
    args = [
        draw(
            tensors(
                shape, dtype, special=not k and options.get("beta") == 0, overlapping=name not in IN_PLACE
            )
        )
        for k, shape in enumerate(shapes)
    ]
    if faulty and draw(one_in(8)):
        args[1] = draw(tensors(shapes[1], pick(*dtype_names)))
    if name not in (*IN_PLACE, "linear") and draw(one_in(3)):
        shape = [0] if draw(one_in(3)) else [sizes[letter] for letter in result]
        options["out"] = draw(tensors(shape, dtype, special=True, overlapping=False))
        if name == "matmul":  # PyTorch's needs an `out` that it can view as one batch
            options["out"] = options["out"].contiguous()
    return Call(name, tuple(args), options)


@pytest.mark.parametrize("name", [*FORMS, *IN_PLACE])
def test_dtypes_strides_and_rejections(name):
    some_faulty = calls(name, [dtype.name for dtype in dtypes.ALL[1:]], faulty=True)
    assert share_accepted(some_faulty, partial(assert_agrees, values=False), 80) > 0.1


@pytest.mark.parametrize("dtype", ["float32", "complex64", "int32", "float16"])
@pytest.mark.parametrize("name", [*FORMS, *IN_PLACE])
def test_values(name, dtype):
    examples = 40 if dtype == "float32" else 5
    assert (
        share_accepted(calls(name, [dtype], faulty=False), partial(assert_agrees, values=True), examples) == 1
    )

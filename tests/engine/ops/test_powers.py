from itertools import product
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope import engine
from opscope.workbench.compare.reference import reference_mode


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "int32", "int64"])
@settings(max_examples=40)
@given(data=st.data())
def test_integer_powers_wrap_exactly_for_every_size_of_exponent(name, data):
    dtype = getattr(engine, name)
    low, high = dtype.bounds
    base, exponent = data.draw(st.integers(low, high)), data.draw(st.integers(0, high))
    shifted = [number >> bits for number in (exponent, high - exponent) for bits in range(high.bit_length())]
    bases, exponents = zip(*product([0, 1, 2, 3, high, base], shifted), strict=True)
    modulus = high - low + 1
    expected = [(pow(b, e, modulus) - low) % modulus + low for b, e in zip(bases, exponents, strict=True)]
    assert (engine.tensor(bases, dtype=dtype) ** engine.tensor(exponents, dtype=dtype)).tolist() == expected


def test_the_reference_takes_no_root_for_a_tensor_of_one_half():
    base, exponent = engine.tensor([[-inf]]), engine.tensor([0.5])
    with reference_mode():
        expected = (base**exponent).item()
    assert (base**exponent).item() == expected == inf


def test_an_empty_out_of_float_power_takes_the_operands_layout():
    x = engine.ones(4, 2, 3).permute(0, 2, 1)
    assert engine.float_power(x, x, out=engine.empty(0, dtype=engine.float64)).stride() == (6, 1, 3)

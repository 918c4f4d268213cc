import random

import pytest

from opscope import engine


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "int32", "int64"])
def test_integer_powers_wrap_exactly_for_every_size_of_exponent(name):
    dtype, draw = getattr(engine, name), random.Random(0)
    low, high = dtype.bounds
    bases = [draw.choice([0, 1, 2, 3, high, draw.randint(low, high)]) for _ in range(2000)]
    exponents = [draw.randint(0, high) >> draw.randrange(high.bit_length()) for _ in bases]
    modulus = high - low + 1
    expected = [(pow(b, e, modulus) - low) % modulus + low for b, e in zip(bases, exponents, strict=True)]
    assert (engine.tensor(bases, dtype=dtype) ** engine.tensor(exponents, dtype=dtype)).tolist() == expected

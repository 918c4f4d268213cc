import pytest

from opscope.engine.core.words import byte_size, counted


def test_only_one_is_singular():
    assert [counted(count, "call") for count in (0, 1, 1024)] == ["0 calls", "1 call", "1,024 calls"]


@pytest.mark.parametrize(
    ("count", "words"),
    [(0, "0 bytes"), (1, "1 byte"), (1024, "1 KiB"), (3 * 2**19, "1.5 MiB"), (2**72, "4096 EiB")],
)
def test_sizes_take_the_largest_unit_that_fits(count, words):
    assert byte_size(count) == words

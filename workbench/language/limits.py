"""Bounds on what a program may ask of Python itself. The engine bounds tensors."""

from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor

MAX_PROGRAM_CHARACTERS = 1_000_000
MAX_NESTING = 200
MAX_INTEGER_BITS = 4096
MAX_ITEMS = 5_000_000
ITEMS_PER_TENSOR = 20  # a tensor in a list costs far more to make and to report than a number


def nesting_error() -> OpError:
    return OpError("limit", f"this is nested more than {MAX_NESTING} levels deep; split it into statements")


def check_integer_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise OpError("limit", f"this integer would have more than {MAX_INTEGER_BITS} bits")


class ItemBudget:
    """Counts the items of all the lists, tuples and strings that one program builds.

    A list counts anew wherever it is nested, so `a = [a, a]` cannot double its way past the limit.
    """

    def __init__(self) -> None:
        self._left = MAX_ITEMS

    def spend(self, count: int) -> None:
        self._left -= max(count, 0)
        if self._left < 0:
            raise OpError("limit", f"a program may build at most {MAX_ITEMS:,} list items; use a factory")

    def spend_on(self, value: object, copies: int = 1, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise nesting_error()
        if isinstance(value, str):
            self.spend(len(value) * copies)
        elif isinstance(value, list | tuple):
            self.spend(len(value) * max(copies, 1))
            for item in value:
                if isinstance(item, list | tuple | str):
                    self.spend_on(item, copies, depth + 1)
                elif isinstance(item, Tensor):
                    self.spend(ITEMS_PER_TENSOR * copies)
                elif isinstance(item, int) and item.bit_length() > 64:
                    self.spend(item.bit_length() // 8 * copies)

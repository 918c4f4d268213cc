"""The call that is being interpreted: its budget, and what has been seen of it."""

import time
from collections.abc import Sequence
from typing import NoReturn

from opscope.workbench.diagnose.triton.sightings import Interpretation, Orders

UNLIMITED = Orders(programs=2**62)


class GivenUp(Exception):
    """The interpreter cannot finish the call, and the kernel is not to blame."""


class Run:
    def __init__(self, orders: Orders, storages: Sequence[int]) -> None:
        self.orders, self.seen = orders, Interpretation(tuning=orders.tuning)
        self.storages = {address: number for number, address in enumerate(storages)}
        self.is_skimming = False  # only the last program runs, and the ends of its loops
        self._deadline = time.process_time() + orders.seconds

    def spend(self, programs: int) -> None:
        self.seen.programs += programs
        if self.seen.programs > self.orders.programs:
            self.give_up(f"they take over {self.orders.programs:,} programs and loop trips; raise --programs")

    def mind_the_time(self) -> None:
        if time.process_time() > self._deadline:
            self.give_up("the interpreter is too slow for them; raise --timeout")

    def end_launch(self) -> None:
        if self.orders.is_strict:
            faults, self.seen = self.seen.faults, Interpretation()
            if faults:
                raise AssertionError(f"{faults[0].location}: {faults[0].sentence}")

    def give_up(self, obstacle: str) -> NoReturn:
        """It is recorded too, since the wrapper may catch the exception and fall back on PyTorch."""
        self.seen.obstacle = self.seen.obstacle or obstacle
        raise GivenUp(obstacle)


current = Run(UNLIMITED, ())


def begin(orders: Orders = UNLIMITED, storages: Sequence[int] = ()) -> None:
    """`storages` are the addresses of the operands' storages."""
    global current
    current = Run(orders, storages)

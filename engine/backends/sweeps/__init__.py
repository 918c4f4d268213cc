"""The jobs whose addresses come from data. Each is written once, and a device only deals out its points."""

from collections.abc import Callable
from typing import Any

from opscope.engine.backends.jobs import SweptJob
from opscope.engine.backends.sweeps import indexed, sort
from opscope.engine.backends.sweeps.form import Sweeps
from opscope.engine.backends.swept_jobs import (
    GroupedJob,
    IndexedJob,
    ListingJob,
    SearchJob,
    SelectionJob,
    SortJob,
)

_WRITERS: dict[type, Callable[[Any], Sweeps]] = {
    IndexedJob: indexed.moves,
    GroupedJob: indexed.groups,
    ListingJob: indexed.listing,
    SortJob: sort.sorting,
    SelectionJob: sort.selection,
    SearchJob: sort.search,
}


def sweeps_of(job: SweptJob) -> Sweeps:
    return _WRITERS[type(job)](job)

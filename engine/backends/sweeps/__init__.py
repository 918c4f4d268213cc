"""The jobs whose addresses come from data. Each is written once, and a device only deals out its points."""

from opscope.engine.backends.jobs import IndexedJob, ListingJob, SortJob, SweptJob
from opscope.engine.backends.sweeps import indexed, sort
from opscope.engine.backends.sweeps.form import Sweeps


def sweeps_of(job: SweptJob) -> Sweeps:
    if isinstance(job, IndexedJob):
        return indexed.moves(job)
    if isinstance(job, ListingJob):
        return indexed.listing(job)
    return sort.merges(job) if isinstance(job, SortJob) else sort.search(job)

"""How work is cut into chunks, and whose share each chunk is."""

from opscope.engine.backends import settings

# Both count elements of a cheap op such as add.
LEAST_PER_THREAD = 16384  # below this, waking a thread costs more than it saves
_CHUNK = 1 << 17  # small enough that others can take over from a thread that is held up


def chunk_count(elements: int, cost: float = 1) -> int:
    """How many chunks are worth making, when one element costs as much as `cost` additions."""
    work = int(elements * cost)
    threads = max(1, min(settings.get_num_threads(), work // LEAST_PER_THREAD))
    return 1 if threads == 1 else threads * min(max(1, work // (threads * _CHUNK)), 16)


def thread_count(chunks: int) -> int:
    return min(chunks, settings.get_num_threads())


def thread_of(task: int, tasks: int, chunks: int) -> int:
    """The thread that starts with this task in its share. One that finishes early helps the others."""
    return _part_of(_part_of(task, tasks, chunks), chunks, thread_count(chunks))


def _part_of(item: int, items: int, parts: int) -> int:
    """Part p begins at item `items * p // parts`."""
    return ((item + 1) * parts - 1) // items

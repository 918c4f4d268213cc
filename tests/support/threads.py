from contextlib import contextmanager

from opscope.engine.backends import settings


@contextmanager
def thread_count(count):
    before = settings.get_num_threads()
    settings.set_num_threads(count)
    try:
        yield
    finally:
        settings.set_num_threads(before)

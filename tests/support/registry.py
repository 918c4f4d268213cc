from contextlib import contextmanager

from opscope.engine.dispatch import registry


@contextmanager
def restored_registry():
    """Forget the ops that a test registers."""
    tables = [
        (table, dict(table))
        for table in (registry.OPS, registry.FUNCTIONS, registry.SPELLINGS, registry.TAKEN_OVER)
    ]
    try:
        yield
    finally:
        for table, before in tables:
            table.clear()
            table.update(before)

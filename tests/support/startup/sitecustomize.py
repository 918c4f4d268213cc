"""Run by every Python that the tests start. A third of what importing torch costs is garbage collection."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)

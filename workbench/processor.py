"""The processor's name, as its maker gives it."""

import platform
from contextlib import suppress
from functools import cache


@cache
def processor_name() -> str:
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()

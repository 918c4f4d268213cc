"""Tracing in tests. Each start of PyTorch takes seconds, so most trace a region of their own process."""

import shutil
import sys
from importlib.util import find_spec

import pytest

import opscope

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="tracing needs PyTorch")
needs_spy = pytest.mark.skipif(
    sys.platform != "linux" or not any(map(shutil.which, ("c++", "g++", "clang++"))),
    reason="observing iterators needs Linux and a compiler",
)


def traced(function, *arguments, **options):
    with opscope.trace(**options) as trace:
        function(*arguments)
    return trace


def calls_of(trace, op):
    return [call for call in trace.calls if call.op == op]


def source_of(call):
    with open(call.file, encoding="utf-8") as lines:
        return list(lines)[call.line - 1].strip()

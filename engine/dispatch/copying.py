"""The copy kernel, which both the iterator's cast temporaries and the copying ops use."""

from opscope.engine.core import dtypes
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator import config

COPY = Pointwise("copy", lambda src: src, ("src",), config.COPY, dtypes.STORED, converts=False)

"""Under `ulimit -v`, a product gives its result or an error. OpenBLAS alone would hang or exit."""

import sys

import pytest

from tests.support.pointwise_jobs import output_of, start_python

PROGRAM = """
    import faulthandler, resource
    from opscope import engine
    from opscope.engine.core.errors import OpError
    faulthandler.dump_traceback_later(60, exit=True)
    a, outcomes = engine.ones(300, 300), []
    for spare_mib in range(20, 500, 20):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (spare_mib << 20), resource.RLIM_INFINITY))
        try:
            outcome = (a @ a).numpy()[0, 0]
        except OpError as error:
            outcome = error.kind if "ulimit -v" in str(error) else error
        outcomes += [outcome] * (outcome not in outcomes)
    print(*outcomes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_product_is_refused_until_there_is_room():
    assert output_of(start_python(PROGRAM, OMP_NUM_THREADS=2)) == "limit 300.0"

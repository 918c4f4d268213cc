"""Kernels are compiled once, and later processes load them without numba."""

import numpy as np
import pytest

from opscope.engine.backends import cpu
from opscope.engine.backends.cpu import kernels, machine, streaming
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.scalar import maths
from tests.support.pointwise_jobs import output_of, run, start_python

ADD = """
    x = np.arange(5.0)
    print(run(add, [x], [x, x]).sum(), "numba" in sys.modules)
"""


def test_the_cache_survives_racing_writers_and_damage(tmp_path):
    def start():
        return start_python(ADD, OPSCOPE_CACHE_DIR=tmp_path)

    assert [output_of(racer).split()[0] for racer in [start(), start()]] == ["20.0", "20.0"]
    assert output_of(start()) == "20.0 False"
    entries = {path: path.read_bytes() for path in tmp_path.glob("cpu/*")}
    assert {path.suffix for path in entries} == {".kernel"}
    for path, entry in entries.items():
        path.write_bytes(entry[:100] + bytes(len(entry) - 100))
    assert output_of(start()) == "20.0 True"
    assert output_of(start()) == "20.0 False"


def test_kernels_run_where_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert kernels.load(Generated("def never_cached(a, b, m, n):\n    a[0] = m\n"))
    facts = cpu.diagnose()
    assert "not writable" in facts["kernel cache"]
    assert facts["cached kernels"].startswith("0 ")


def test_an_upgrade_or_another_processor_changes_the_key(monkeypatch):
    digests = {kernels._toolchain_digest.__wrapped__()}
    lesser = machine.processor()._replace(features="-everything")
    monkeypatch.setattr(machine, "processor", lambda: lesser)
    digests.add(kernels._toolchain_digest.__wrapped__())
    monkeypatch.setattr("llvmlite.__version__", "99.0")
    digests.add(kernels._toolchain_digest.__wrapped__())
    assert len(digests) == 3


def test_the_key_of_a_fixed_kernel_covers_the_constants_that_it_imports(monkeypatch):
    before = kernels._identity(streaming.stream)
    monkeypatch.setattr(streaming, "MAX_ARGUMENTS", 7)
    assert kernels._identity(streaming.stream) != before


def test_a_kernel_with_an_unresolved_symbol_is_refused_and_others_still_link(capfd):
    lacking = Generated('def lacking(a, b, m, n):\n    c_call(int32, "no_such_routine")\n')
    for _ in range(2):  # the second time, from the cache
        with pytest.raises(OpError, match="routine that this system lacks"):
            kernels.load(lacking)
        assert "no_such_routine" in capfd.readouterr().err
    assert kernels.load(Generated('def whole(a, b, m, n):\n    c_call(int32, "sched_yield")\n'))


@pytest.mark.parametrize("result", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("other", ["float16", "float32", "float64", "int64"])
def test_copysign_takes_its_sign_from_any_dtype(result, other):
    result, other = (dtypes.BY_NAME[name] for name in (result, other))

    def body(size, sign):
        size, sign = size.to(dtypes.float32), sign.to(result).to(dtypes.float32)
        return [maths.copysign(each, sign) for each in (size, abs(size), size.like(1.5))]

    signs = np.resize([-3, 2], 67).astype(other.numpy)
    outputs = run(body, list(np.empty((3, 67), result.numpy)), [np.full(67, -1.5, result.numpy), signs])
    assert [list(out) for out in outputs] == [list(np.resize([-1.5, 1.5], 67))] * 3

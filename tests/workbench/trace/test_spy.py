import pytest

from opscope.workbench.trace.spy import Unavailable, load_spy
from tests.support.tracing import needs_spy

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")
load_afresh = load_spy.__wrapped__


@needs_spy
@pytest.mark.parametrize(
    ("compiler", "cause"),
    [("no-such-compiler", "was not found"), ("false", "could not build"), ("true", "could not build")],
)
def test_a_compiler_that_fails_is_named_with_the_way_out(compiler, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(Unavailable, match=f"{compiler}`.* {cause}.*install g\\+\\+"):
        load_afresh(torch)
    assert not list(tmp_path.iterdir())

import pytest

from opscope import engine
from opscope.workbench.language import parse
from opscope.workbench.language.running import run_program


@pytest.mark.parametrize(
    "program",
    [
        'ones(2, device="cuda")',
        'ones(2, device="cpu").cuda()',
        'ones(2, device="cpu").to("cuda:0")',
        'ones(2, device=torch.device("cuda")) + ones(2)',
        'ones(2, device="cuda" if torch.cuda.is_available() else "cpu")',
    ],
)
def test_the_simulator_stands_in_for_cuda(program):
    run = run_program(parse(program), "cuda-sim")
    assert run.error is None and run.value.device == "cuda-sim"


def test_cuda_is_itself_again_afterwards():
    with engine.default_device("cuda-sim"):
        x = engine.ones(2)
        assert [x.to("cuda", engine.float64).device for _ in range(2)] == ["cuda-sim"] * 2
    if not engine.cuda.is_available():
        with pytest.raises(engine.OpError, match="cuda is not available"):
            x.to("cuda", engine.float64)

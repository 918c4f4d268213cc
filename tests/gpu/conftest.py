import pytest

from opscope import engine


@pytest.fixture(autouse=True)
def real_gpu():
    if not engine.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU and the cuda extra")

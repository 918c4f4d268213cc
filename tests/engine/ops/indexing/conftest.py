from tests.support.fake_gpu import fake_gpu  # noqa: F401

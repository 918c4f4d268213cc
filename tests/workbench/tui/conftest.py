from tests.support.explaining import steady_machine  # noqa: F401

from hypothesis import HealthCheck, settings

# Every run draws the same examples and leaves nothing behind. A first call compiles, so none is too slow.
settings.register_profile(
    "opscope",
    derandomize=True,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("opscope")


def pytest_addoption(parser):
    group = parser.getgroup("opscope")
    group.addoption(
        "--op-cases",
        default="5",
        metavar="N|all",
        help="how many cases of each op the generic op test takes; `all` runs the full product",
    )
    group.addoption(
        "--op-seed",
        default="0",
        metavar="TEXT",
        help="chooses those cases",
    )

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

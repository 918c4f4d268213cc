import pickle
from pathlib import Path

import pytest

from opscope.engine.core.errors import NoValuesError, OpError, SchemaError, SharingError, UsageError

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    "error",
    [
        OpError("shape", "no"),
        UsageError("no"),
        SchemaError("no"),
        NoValuesError("unsupported", "no"),
        SharingError("device", "no"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_stays_what_it_is_when_reworded_and_sent_to_another_process(error):
    sent = pickle.loads(pickle.dumps(error.reworded("never")))
    assert (type(sent), sent.kind, str(sent), str(error)) == (type(error), error.kind, "never", "no")
    assert sent.is_malformed == isinstance(error, UsageError)


def test_only_usage_errors_are_of_the_kind_syntax():
    sources = [path for folder in ("engine", "workbench") for path in (ROOT / folder).rglob("*.py")]
    assert [path.name for path in sources if '"syntax"' in path.read_text("utf-8")] == ["errors.py"]

"""The names that PyTorch has, so that one which the engine lacks is not taken for a typo."""

from functools import cache
from pathlib import Path

LISTS = Path(__file__).with_suffix(".txt")  # `scripts/torch_names.py` writes it
ATEN = "torch.ops.aten"
TRACE_HINT = "; PyTorch has it, and `opscope trace` runs any PyTorch code"


def in_torch(name: str, *namespaces: str) -> bool:
    """For a name that the engine lacks. Others may be left out of the lists."""
    return any(name in _names().get(namespace, ()) for namespace in namespaces)


@cache
def _names() -> dict[str, set[str]]:
    paragraphs = (text.split() for text in LISTS.read_text(encoding="utf-8").split("\n\n"))
    return {namespace.removesuffix(":"): set(names) for namespace, *names in paragraphs}

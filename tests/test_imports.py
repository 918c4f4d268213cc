"""Imports run one way, and planning stays clear of the heavy libraries."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A package may import from its own entry and from the rows above its own.
LAYERS = [
    ["engine.core"],
    ["engine.scalar", "engine.iterator"],
    ["engine.backends"],
    ["engine.dispatch"],
    ["engine.autograd", "engine.fusion"],
    ["engine.ops"],
    ["engine.aten", "engine.nn"],
    ["engine"],
    ["workbench"],
    ["workbench.language"],
    ["workbench.report"],
    ["workbench.explain"],
    ["workbench.accuracy"],
    ["workbench.compare"],
    ["workbench.hosting"],
    ["workbench.diagnose"],
    ["workbench.scenario"],
    ["workbench.trace"],
    ["workbench.record"],
    ["workbench.render"],
    ["workbench.region", "workbench.live_check", "workbench.live_explain"],
    ["workbench.tui", "workbench.pytest_plugin"],
    ["workbench.cli"],
    ["workbench.__main__"],
]
ROWS = {package: row for row, packages in enumerate(LAYERS) for package in packages}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("engine", "workbench")
    for path in (ROOT / package).rglob("*.py")
}


def imports_of(module):
    """Every module that it imports, inside functions too."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name.removeprefix("opscope.") in SOURCES else node.module for name in names)


GRAPH = {module: {name.removeprefix("opscope.") for name in imports_of(module)} for module in SOURCES}


def layer_of(module):
    return max((package for package in ROWS if f"{module}.".startswith(f"{package}.")), key=len)


def test_imports_lead_down_the_layers():
    pairs = [(module, target) for module, targets in GRAPH.items() for target in targets & SOURCES.keys()]
    crossing = [(a, b) for a, b in pairs if layer_of(a) != layer_of(b)]
    assert [(a, b) for a, b in crossing if ROWS[layer_of(a)] <= ROWS[layer_of(b)]] == []


def test_the_source_never_uses_the_short_names():
    """Those may belong to modules of the user's."""
    used = {name.partition(".")[0] for module in SOURCES for name in imports_of(module)}
    assert not used & {"engine", "workbench"}


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(GRAPH).static_order()) >= SOURCES.keys()


def test_the_engine_knows_neither_torch_nor_terminals():
    used = {
        name.partition(".")[0] for module in GRAPH if module.startswith("engine") for name in GRAPH[module]
    }
    assert not used & {"torch", "rich", "typer", "textual"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["ops"],
        ["explain", "a = randn(8, 3).t(); (a + tensor([1])).sum(0) @ a.t()", "--full"],
        ["explain", "randn(8, 3).t().exp()", "--device", "cuda"],
    ],
)
def test_planning_loads_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "opscope", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numba", "llvmlite", "numpy", "scipy", "textual", "torch"}


@pytest.mark.parametrize(
    ("program", "loads_all"),
    [
        ("ones(2).t() + 1", False),
        ("F.conv1d(ones(1, 1, 3), ones(1, 1, 2)).lgamma()", True),
        ("layer_norm(ones(2, 3), (3,)).softmax(0).sum(0)", False),
        ("x = ones(3); x[[0, 1]] = 2; x[[0]]", True),
        ("F.softplus(ones(1, requires_grad=True)).backward()", True),
    ],
)
def test_explain_loads_the_rarer_ops_only_for_a_program_that_needs_them(program, loads_all):
    code = "import sys; from opscope.workbench.cli import main; assert not main(); print(*sys.modules)"
    command = [sys.executable, "-c", code, "explain", program]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert ("opscope.engine.ops.networks" in done.stdout.split()) == loads_all


def test_no_early_op_has_a_plan_that_loads_late():
    code = """
from opscope import _startup
_startup.postpones_ops = True
from opscope.engine.aten import declare, plans
from opscope.engine.dispatch import registry
early, planned = set(registry.OPS), set(declare.DECLARED)
assert registry.load_postponed() and "gather" in declare.DECLARED.keys() - planned
print(sorted(early & declare.DECLARED.keys() - planned))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"

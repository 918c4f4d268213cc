"""Seeded nonsense must end in a result or a clear refusal, and never in a fault."""

import json
import os
import random

from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, PROPERTIES
from opscope.workbench.language import ProgramError, parse, run_program
from opscope.workbench.render.errors import render_error
from opscope.workbench.render.results import render_result
from opscope.workbench.report import CaseReport

ROUNDS = int(os.environ.get("OPSCOPE_FUZZ_ROUNDS", "1500"))
ATOMS = (
    "a", "a", "a", "b", "b", "n", "s", "ones(0, 3)", "0", "1", "-1", "2", "3", "-5", "2**62", "2**70", "0.5",
    "1e308", "nan", "2j", "True", "None", "...", "'N'", "'cpu'", "''", "()", "(2, 3)", "[1, 0]", "(a, b)",
    "[[1], 2]", "('N', None)", "int32", "half", "float", "channels_last", "torch", "ones", "slice(1)",
)  # fmt: skip
KEYWORDS = (
    "dim",
    "out",
    "dtype",
    "names",
    "alpha",
    "keepdim",
    "device",
    "memory_format",
    "requires_grad",
    "N",
)
BUILTINS = (
    "float",
    "int",
    "len",
    "range",
    "list",
    "print",
    "device",
    "Size",
    "finfo",
    "load",
    "Tensor",
    "math.log",
)
SETUP = parse(
    "a = ones(2, 3); b = ones(3, 2, dtype=long).t(); n = ones(2, 3, names=('N', 'C'))\n"
    "s = ones((), requires_grad=True)"
)  # fmt: skip


def random_call(rng):
    arguments = [rng.choice(ATOMS) for _ in range(rng.choice((0, 1, 1, 2, 2, 3)))]
    arguments += [f"{rng.choice(KEYWORDS)}={rng.choice(ATOMS)}"] * (rng.random() < 0.3)
    listed, tensor, (x, y, z) = ", ".join(arguments), rng.choice("abns"), rng.choices(ATOMS, k=3)
    operator = rng.choice(("+", "*", "**", "%", "//", "<<", "@", "&"))
    return rng.choice(
        [
            *[f"{tensor}.{rng.choice(sorted(METHODS))}({listed})"] * 4,
            f"{rng.choice(sorted(name for name in FUNCTIONS if name.isidentifier()))}({listed})",
            f"{rng.choice(sorted(name for name in FUNCTIONS if name.isidentifier()))}({tensor}, {listed})",
            f"{rng.choice(BUILTINS)}({listed})",
            f"({x}) {operator} ({y})",
            f"x = {x}; x {operator}= {y}",
            f"({x})[{y}:{z}, {rng.choice(ATOMS)}]",
            f"{tensor}[{x}] = {y}",
            f"{tensor}.{rng.choice(sorted(PROPERTIES))} = {x}",
        ]
    )


def mutated(rng, text):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        junk = rng.choice([*"()[],:;.=*\n\t\r\f '\"#\\é“\0\u2028", ">>> ", "... ", "del ", "with ", "", ""])
        text = text[:at] + junk + text[at + rng.randint(0, 2) :]
    return text


def faults(texts):
    found = {}
    for text in texts:
        try:
            run = run_program(parse(text), plan_only=True, setup=SETUP, brief=True)
        except ProgramError as error:
            render_error(error)
            continue
        json.dumps(CaseReport.of(run).to_json(), allow_nan=False)
        shown = render_error(run.error) if run.error else render_result(run)
        if run.error and run.error.kind == "internal":
            found[shown.plain.partition("(at ")[2].partition(")")[0]] = f"{text}: {run.error}"
    return list(found.values())


def test_any_arguments():
    rng = random.Random(0)
    assert faults(random_call(rng) for _ in range(ROUNDS)) == []


def test_any_text():
    rng = random.Random(1)
    assert faults(mutated(rng, f"x = {random_call(rng)}\n{random_call(rng)}") for _ in range(ROUNDS)) == []

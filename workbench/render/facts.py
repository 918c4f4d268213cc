"""Labelled facts, aligned in two columns: one op's record, or the state of the installation."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from opscope.workbench.render.errors import printable


def fact_table(facts: Mapping[str, str]) -> Padding:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", overflow="fold")
    table.add_column(overflow="fold")
    for label, value in facts.items():
        table.add_row(Text(printable(label)), Text(printable(value)))
    return Padding(table, (0, 0, 0, 2), expand=False)


def render_topics(topics: Mapping[str, Mapping[str, str]]) -> Group:
    return Group(*(Group(Text(topic, "bold"), fact_table(facts)) for topic, facts in topics.items()))


def render_op(op: Mapping[str, Any]) -> Group:
    name = op["name"]
    spellings = {
        "function": f"{name}(x, …)",
        "method": f"x.{name}(…)",
        "in-place": f"x.{name}_(…)",
        "out": f"{name}(…, out=o)",
        "property": f"x.{name}",
    }
    if "(Tensor" not in op["schemas"][0]:
        spellings["function"] = f"{name}(…)"
    facts = {
        "schemas": "\n".join(op["schemas"]),
        "variants": "\n".join(f"{variant}: {spellings[variant]}" for variant in op["variants"]),
        "aliases": ", ".join(op["aliases"]),
        "family": op["family"],
        "dtypes": ", ".join(op["dtypes"]),
        "devices": ", ".join(op["devices"]),
        "gradient": "yes" if op["differentiable"] else "no",
        "tolerance": f"{op['tolerance_ulp']:g} ULP from the reference" if op["tolerance_ulp"] else "",
    }
    heading = Text.assemble((printable(name), "bold"), "  ", printable(op["summary"]))
    return Group(heading, fact_table({label: value for label, value in facts.items() if value}))


def render_op_list(ops: list[dict[str, Any]], helpers: list[str]) -> Group:
    families: dict[str, list[str]] = {}
    for op in ops:
        families.setdefault(op["family"], []).append(op["name"])
    facts = {family: " ".join(names) for family, names in sorted(families.items())}
    return Group(
        Text.assemble((f"{len(ops)} ops", "bold"), ("  `opscope ops NAME` shows one", "dim")),
        fact_table({**facts, "not ops": " ".join(helpers)}),
    )

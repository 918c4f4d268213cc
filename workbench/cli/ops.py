"""`opscope ops`."""

from typing import Annotated

import typer

from opscope.engine.dispatch.registry import SPELLINGS
from opscope.workbench import catalogue
from opscope.workbench.cli.options import JsonOption, PluginOption, load_plugins
from opscope.workbench.cli.output import print_json, show

EXAMPLES = ("opscope ops", "opscope ops addcmul")


def _op_names(incomplete: str) -> list[str]:
    return sorted(name for name in SPELLINGS if name.startswith(incomplete))


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", autocompletion=_op_names, help="The op to show.")
    ] = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the ops, or show one: schemas, variants, dtypes and devices."""
    load_plugins(plugin)
    if as_json:
        print_json(catalogue.one_op(name) if name else {"ops": catalogue.all_ops()})
        return
    from opscope.workbench.render.facts import render_op, render_op_list

    show(
        render_op(catalogue.one_op(name))
        if name
        else render_op_list(catalogue.all_ops(), catalogue.helpers())
    )

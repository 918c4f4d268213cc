"""`opscope doctor`."""

from opscope.workbench.cli.options import JsonOption
from opscope.workbench.cli.output import print_json, show

EXAMPLES = ("opscope doctor",)


def command(as_json: JsonOption = False) -> None:
    """Show versions, threads, the vector ISA, the GPU and the kernel cache."""
    from opscope.workbench.doctor import diagnose
    from opscope.workbench.render.facts import render_topics

    if as_json:
        print_json(diagnose())
    else:
        show(render_topics(diagnose()))

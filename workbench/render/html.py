"""A report as one page of HTML that needs nothing else: no script, font or image."""

import io
from collections.abc import Iterable
from html import escape

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from opscope.workbench.render.lines import Fitted, View

WIDTH = 110
_COLOURS = "e7e9ee c0262f 1d7a2e 9a5b00 1b5bc4 8a34b8 0b7480 1d2330"
_THEME = TerminalTheme((255, 255, 255), (0, 0, 0), [tuple(bytes.fromhex(x)) for x in _COLOURS.split()])  # type: ignore[misc]
_FONTS = "'DejaVu Sans Mono',Menlo,Consolas,monospace"
_BLOCK = f'<pre style="font-family:{_FONTS};line-height:1.25;overflow-x:auto">{{code}}</pre>'
_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ max-width: {width}ch; margin: 2em auto; padding: 0 1em }}
body {{ font: 14px {fonts}; color: #1d2330; background: #fff }}
details {{ border-top: 1px solid #d5d8e0; padding: .4em 0 }}
summary {{ cursor: pointer }}
</style>
{body}
</html>
"""


def html_of(view: View) -> str:
    console = Console(file=io.StringIO(), record=True, width=WIDTH, force_jupyter=False)
    console.print(Fitted(view))
    return console.export_html(theme=_THEME, code_format=_BLOCK, inline_styles=True)


def html_page(title: str, view: View, details: Iterable[tuple[Text, View]] = ()) -> str:
    """Each of the `details` is folded under its heading."""
    folded = (
        f"<details><summary>{escape(x.plain)}</summary>{html_of(body)}</details>" for x, body in details
    )
    body = "\n".join([html_of(view), *folded])
    return _PAGE.format(title=escape(title), width=WIDTH + 2, fonts=_FONTS, body=body)

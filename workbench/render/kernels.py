"""Generated code, highlighted in the terminal's own colours."""

from collections.abc import Sequence

from rich.text import Text

from opscope.workbench.explain.kernels import Listing

_LEXERS = {"source": "python", "llvm": "llvm", "asm": "gas", "ptx": "ptx", "sass": "nasm"}
_COMMENTS = {"source": "#", "llvm": ";", "asm": "#", "ptx": "//", "sass": "//"}


def listing_text(listings: Sequence[Listing]) -> str:
    """The code alone, so that it can be piped. Several kernels each get a comment that names their step."""
    if len(listings) == 1:
        return listings[0].code.rstrip()
    return "\n\n".join(f"{_COMMENTS[form]} {title}\n{code.rstrip()}" for title, form, code in listings)


def highlighted(listings: Sequence[Listing]) -> Text:
    from rich.syntax import Syntax

    code = listing_text(listings)
    text = Syntax(code, _LEXERS[listings[0].form], theme="ansi_dark").highlight(code)
    text.rstrip()
    return text

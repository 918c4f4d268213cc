"""The light and dark themes. Views name terminal colours, and each theme says what those look like."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme


def _theme(
    name: str, *, dark: bool, background: str, panel: str, text: str, colours: str
) -> tuple[Theme, TerminalTheme]:
    red, green, yellow, blue, magenta, cyan = colours.split()
    theme = Theme(
        name, blue, cyan, yellow, red, green, magenta, text, background, background, panel, dark=dark
    )
    ansi = [Color.parse(colour).rgb for colour in (panel, red, green, yellow, blue, magenta, cyan, text)]
    return theme, TerminalTheme(Color.parse(background).rgb, Color.parse(text).rgb, ansi)


DARK, DARK_ANSI = _theme(
    "opscope-dark",
    dark=True,
    background="#14171f",
    panel="#222735",
    text="#dde2ee",
    colours="#ff7a85 #8fd98a #f0c674 #79b0ff #d49bf5 #6fd8dc",
)
LIGHT, LIGHT_ANSI = _theme(
    "opscope-light",
    dark=False,
    background="#fbfbf8",
    panel="#e7e9ee",
    text="#1d2330",
    colours="#c0262f #1d7a2e #9a5b00 #1b5bc4 #8a34b8 #0b7480",
)

"""The command line. A command parses its arguments, calls one function, and renders the report."""

from workbench.cli.app import main

__all__ = ["main"]

"""The command line. A command parses its arguments, calls one function, and renders the report."""

from collections.abc import Sequence

_INTERRUPTED = 130  # as a shell reports SIGINT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    try:
        # Imported here, so that Ctrl-C during start-up is as quiet as at any other time.
        from workbench.cli.app import run_command_line

        return run_command_line(arguments)
    except KeyboardInterrupt:
        return _INTERRUPTED

"""Rich views of reports, shared by the command line and the TUI."""

"""What opscope does inside a process that runs the user's code, for `trace` and `check` alike."""

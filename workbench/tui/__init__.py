"""The Textual front end. It shows the reports of the CLI, and computes nothing of its own."""

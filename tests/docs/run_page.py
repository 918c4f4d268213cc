"""Run the examples of one Markdown page, in order, in the current folder.

A `python` block is executed, in one namespace for the page. Each `$` line of a `console` block is run
by the shell, and must exit with 0, or with N if it ends in `# exits N`. A block with `title="name"` is
saved under that name. Other blocks are left alone.

The lines under a command are what it must print, from first to last, on stdout and stderr together, 120
columns wide. Blanks at the end of a line do not count. `…` within a line stands for any text in that line,
such as a time: `2 passed in … s`. On a line of its own it stands for any number of lines. A command that
has no lines under it may print anything.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

BLOCK = re.compile(
    r'^ *```(?P<language>\w*)(?: title="(?P<title>[^"]+)")?\n(?P<body>.*?)^ *```$', re.M | re.S
)
# What opscope says only with a cold cache, or on a slow machine.
WAITING = re.compile(r"^opscope: (compiling |[\d,]+ calls? in ).*\n", re.M)


def commands(body):
    """Each `$` line, with the lines that a backslash or an open quote joins to it, and the output shown."""
    for example in re.split(r"^\$ ", body, flags=re.M)[1:]:
        command, *shown = example.rstrip().splitlines()
        while command.endswith("\\") or command.partition(" # ")[0].count("'") % 2:
            command += "\n" + shown.pop(0)
        yield command, shown


def shows(shown, output):
    pattern = "".join(
        r"(?:.*\n)*?" if line.strip() == "…" else re.escape(line.rstrip()).replace("…", ".*") + r" *\n"
        for line in shown
    )
    return re.fullmatch(pattern, output.rstrip() + "\n") is not None


def run_command(command, shown):
    expected = int(found[1]) if (found := re.search(r"# exits (\d)", command)) else 0
    done = subprocess.run(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=os.environ | {"COLUMNS": "120", "FORCE_COLOR": "", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"},
    )
    if done.returncode != expected:
        sys.exit(f"`{command}` exited with {done.returncode}, not {expected}\n{done.stdout}")
    if shown and not shows(shown, WAITING.sub("", done.stdout)):
        sys.exit("\n".join([f"`{command}` printed", done.stdout, "but the page shows", *shown]))


def run_page(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        body = dedent(block["body"])
        if block["title"]:
            Path(block["title"]).parent.mkdir(parents=True, exist_ok=True)
            Path(block["title"]).write_text(body, encoding="utf-8")
        elif block["language"] == "python":
            padding = "\n" * text.count("\n", 0, block.start("body"))
            exec(compile(padding + body, str(page), "exec"), namespace)
        elif block["language"] == "console":
            for command, shown in commands(body):
                run_command(command, shown)


if __name__ == "__main__":
    sys.path.insert(0, "")
    run_page(Path(sys.argv[1]))

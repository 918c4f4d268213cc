"""Run the examples of one Markdown page, in order, in the current folder.

A `python` block is executed, in one namespace for the page. Each `$` line of a `console` block is run
by the shell, and must exit with 0, or with N if it ends in `# exits N`. A block with `title="name"` is
saved under that name. Other blocks are left alone.
"""

import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

BLOCK = re.compile(
    r'^ *```(?P<language>\w*)(?: title="(?P<title>[^"]+)")?\n(?P<body>.*?)^ *```$', re.M | re.S
)


def commands(body):
    """Each `$` line, with the lines that a backslash or an open quote joins to it."""
    lines = iter(body.splitlines())
    for line in lines:
        if line.startswith("$ "):
            command = line[2:]
            while command.endswith("\\") or command.partition(" # ")[0].count("'") % 2:
                command += "\n" + next(lines)
            yield command


def run_command(command):
    expected = int(found[1]) if (found := re.search(r"# exits (\d)", command)) else 0
    done = subprocess.run(command, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode != expected:
        sys.exit(f"`{command}` exited with {done.returncode}, not {expected}\n{done.stdout}{done.stderr}")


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
            for command in commands(body):
                run_command(command)


if __name__ == "__main__":
    sys.path.insert(0, "")
    run_page(Path(sys.argv[1]))

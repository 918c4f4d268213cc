"""Finding the Python in what people paste. No PyTorch is needed."""

import pytest

from opscope.engine.core.errors import OpError
from opscope.workbench.trace.executing import execute
from opscope.workbench.trace.scripts import script_of_file, script_of_text


def run(text):
    script, seen = script_of_text(text, ["-"], []), []
    execute(script.launch, "<stdin>", {"see": seen.append})
    return seen, script


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        (">>> for k in (1, 2):\n...     see(k)\n...\nsee(3)\n>>> see(4)", [1, 2, 4]),
        ("In [1]: see(\n   ...:     1)\nOut[1]: see(2)\n\nIn [2]: see(3)", [1, 3]),
        ("It is slow:\n```python\nsee(1)\n```\nand prints\n```text\nsee(2)\n```", [1]),
        ("    if True:\n        see(1)\r\n    see(2)", [1, 2]),
        ("see(1)\n\u00a0\u00a0see(2)", [1, 2]),
        ("%timeit -n 20 see(1)", [1] * 140),
        ("%timeit -n2 -r 3 -q see(1)\n%time x = 5\nsee(x)", [1] * 6 + [5]),
        ("for k in (1, 2):\n    %timeit -n 1 -r 1 see(k)", [1, 2]),
        ("%%timeit -n 2 -r 1 k = 5\nsee(k)\nif k:\n    see(6)", [5, 6, 5, 6]),
        ("In [1]: %%timeit -n 2 -r 1\n   ...: see(1)\n1 µs per loop\nIn [2]: see(2)", [1, 1, 2]),
        ("!pip install torch\n%matplotlib inline\nsee((7\n%len('abcd')))", [3]),
        ("see(1)\ntensor([[1., 2.],\n        [3., 4.]], grad_fn=<AddBackward0>)\nsee(2)", [1, 2]),
        ("see(1)\ntensor([1., 2.])\ntorch.Size([2])\nsee(2)", [1, 2]),
        ("see(1)\nOutput:\n1.2 ms ± 3 µs per loop (mean ± std. dev. of 7 runs)\nTime: slow", [1]),
        (
            'see(1)\nTraceback (most recent call last):\n  File "a"\n    see(2)\nOSError: not (it',
            [1],
        ),
        ('text = """\n>>> see(2)\n%timeit 1\n"""\nsee(text.count(">"))', [3]),
        ('text = """\ntensor([1])\n"""\nsee(len(text))', [13]),
        ("%memit see(1)\nsee(2)\ntorch.float32 True\ntorch.Size([3]) (1,)\nElapsed time = 0.5 s", [2]),
        ("```\nimport os\nsee(1)\n```\n### Versions\n```\nOS: Ubuntu 22.04\n[pip3] numpy==1.26\n```", [1]),
        ("see(math.floor(time.time()) > 0)", [True]),
    ],
)
def test_pasted_text_runs_as_its_author_meant(text, seen):
    assert run(text)[0] == seen


def test_lines_keep_their_numbers_and_skipped_ones_are_named():
    seen, script = run("$ python a.py\nimport sys\nthe result is\nwrong here\nsee(sys._getframe().f_lineno)")
    assert (seen, script.note) == ([5], "skipped lines 1, 3-4, as output or not Python")


def test_a_session_shows_values_and_goes_on_after_an_error(capsys):
    with pytest.raises(SystemExit, match="1"):
        run(">>> 1 / 0\nZeroDivisionError: division by zero\n>>> 6 * 7\n42")
    printed = capsys.readouterr()
    assert (printed.out, "ZeroDivisionError" in printed.err) == ("42\n", True)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("x = 1\nx y = 2", 2),
        ("for x in y\n    pass", 1),
        ("x = (1,\ny = 2", 1),
        ("x = 1\nreturn x", 2),
        ("\0", 1),
    ],
)
def test_broken_code_is_not_taken_for_output(text, line):
    with pytest.raises(OpError) as refusal:
        script_of_text(text, ["-"], [])
    assert (refusal.value.kind, refusal.value.span.line) == ("syntax", line)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_runs_in_any_encoding(encoding, tmp_path):
    (path := tmp_path / "a.py").write_bytes("see('µ')\r\n".encode(encoding))
    seen = []
    execute(script_of_file(str(path), []).launch, str(path), {"see": seen.append})
    assert seen == ["µ"]

import ast

import pytest

from opscope.workbench.language import ProgramError, parse, read_program, run_program

CLEAN = "a = ones(2,\n  3)\nwith no_grad():\n    a + 1"


def tree(text):
    return [ast.dump(statement) for statement in parse(text).statements]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        "%%time\n%timeit " + CLEAN,
        CLEAN.replace("\n", "\r\n") + "\r\n\r\n  \r\n",
        CLEAN.replace(" ", "\u00a0"),
        f"```python\n{CLEAN}\n```",
        "# why\n    a = ones(2,\n3)  # größe\n\n    with no_grad():\n        a + 1\n",
        "a = ones(2, 3)\n    with no_grad():\n        a + 1",
        "\ta = ones(2, 3)\n\twith no_grad():\n\t\ta + 1",
        ">>> a = ones(2,\n...   3)\n>>> with no_grad():\n...     a + 1\n...\n"
        "tensor([[2.,\n   ...,\n ... 2.]])\n>>>",
        "Python 3.11\n  In [1]: a = ones(2, 3)\n\n"
        "  In [2]: with no_grad():\n     ...:     a + 1\nOut[2]: it's 2",
    ],
)  # fmt: skip
def test_pasted_text_is_the_same_program(text):
    assert tree(text) == tree(CLEAN)


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("a = 1\nfor i in range(3):\n    a", (2, 1), "loops"),
        ("ones([k for k in a])", (1, 6), "comprehensions"),
        ("  größe = ones(2, names=(“N”,))", (1, 26), "curly quote"),
        (">>> a = 1\n1\n>>> a − 1", (3, 7), "minus sign"),
        ("a = ones(2", (1, 9), "never closed"),
        ("!pip install torch", (1, 1), "notebook"),
        ("a = 1\n%matplotlib inline", (2, 1), "notebook"),
        ("a = '\\ud800'", (1, 5), "not text"),
        ("a =\u200b 1", (1, 4), "zero width space"),
        ("`ones(1)`", (1, 1), "Markdown"),
        ("import os", (1, 1), "cannot import `os`"),
        ("from . import x", (1, 1), "cannot import"),
        ("é = ().__class__", (1, 5), "Python's own"),
        ("lambda: 1", (1, 1), "functions"),
        ("1 < a < 2", (1, 1), "chained"),
        ("not a", (1, 1), "`not`"),
        ("f(**a)", (1, 3), "keyword"),
        ("(a := 1)", (1, 2), "not part of the language"),
        ("a\n\0", (2, 1), "not text"),
    ],
)
def test_a_refusal_gives_its_cause_and_place(text, place, words):
    with pytest.raises(ProgramError, match=words) as caught:
        parse(text, "repro.py")
    assert (caught.value.kind, caught.value.span.location) == ("syntax", "repro.py:{}:{}".format(*place))


@pytest.mark.parametrize(
    "text",
    [
        "(" * 300 + ")" * 300,
        "-" * 50_000 + "1",
        "1" + "+1" * 50_000,
        "a" + ".t()" * 150,
        "9" * 5000,
        "0x" + "f" * 2000,
        "#" * 1_000_001,
    ],
    ids=lambda text: text[:6],
)
def test_text_past_a_limit_is_refused(text):
    with pytest.raises(ProgramError) as caught:
        parse(text)
    assert caught.value.kind == "limit"


def test_the_deepest_program_allowed_runs():
    assert run_program(parse("1" + "+1" * 198)).value == 199
    assert run_program(parse("ones(2, 3)" + ".t()" * 97), plan_only=True).value.shape == (3, 2)


def test_places_count_characters_of_the_users_own_text():
    error = run_program(parse("  >>> é = ones(2); é.addd(1)"), plan_only=True).error
    assert (error.span.column, error.span.text) == (22, "addd")


def test_an_argument_is_a_file_or_text(tmp_path):
    (tmp_path / "ü.py").write_bytes("1 + 2\r\n".encode("utf-16"))
    assert read_program(str(tmp_path / "ü.py")).source.folder == tmp_path
    assert read_program("a / b" + " " * 5000).source.origin == "<program>"
    for argument, words in (("gone.py", "cannot read"), (str(tmp_path), "cannot read"), ("# hm", "empty")):
        with pytest.raises(RuntimeError, match=words):
            read_program(argument)

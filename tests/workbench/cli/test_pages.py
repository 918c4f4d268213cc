"""`--html`, and scenario cases as programs."""

from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.support.command_line import opscope

TRACE = Path(__file__).parents[1] / "format_1" / "run.trace"
HOSTILE = "x = ones(2, 3)  # </pre><script>alert(1)</script>\nx.t().div(2, rounding_mode='<b>&amp;')"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        assert not {"src", "href"} & dict(attributes).keys()
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["explain", HOSTILE], "'<b>&amp;'"),
        (["explain", TRACE], "call 1"),
        (["explain", TRACE, "--call", "1"], "call 1 of"),
        (["diff", "ones(3) + 1"], "agrees with reference"),
    ],
)
def test_a_page_needs_nothing_else_and_text_stays_text(arguments, words, tmp_path):
    done = opscope(*arguments, "--json", "--html", tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    assert done.json and words in page.text
    assert page.tags <= {"html", "meta", "title", "style", "pre", "span", "details", "summary"}


def test_a_page_cannot_take_the_place_of_a_script(tmp_path):
    (script := tmp_path / "train.py").write_text("pass")
    done = opscope("trace", "--html", script, script)
    assert (done.status, ".html" in done.err, script.read_text()) == (2, True, "pass")


def test_a_case_is_a_program_with_its_set_up_and_seed(tmp_path):
    (file := tmp_path / "a.toml").write_text(
        'setup = "x = rand(2, 3)"\n[[case]]\nname = "a b"\nseed = 5\nrun = "x.t() + 1"\n'
        '[[case]]\nname = "many"\nrun = "x * {k}"\nparams.k = [2, 3]\n'
    )
    assert opscope("run", f"{file}::a b").out == opscope("run", "rand(2, 3).t() + 1", "--seed", "5").out
    assert opscope("explain", f"{file}::a b", "--json").json["results"][0]["strides"] == [1, 3]
    assert opscope("diff", f"{file}::a b").status == 0
    for name, words in (("many", "2 cases"), ("ab", "did you mean")):
        done = opscope("run", f"{file}::{name}")
        assert (done.status, words in done.err) == (2, True)

"""The editor, calls, stages and what-if keys."""

import shlex
from pathlib import Path

import pytest

from opscope.workbench.tui.actions import ACTIONS
from opscope.workbench.tui.editor import completion
from opscope.workbench.tui.history import History
from tests.support.command_line import opscope
from tests.support.explaining import assert_snapshot
from tests.support.tui import using

SNAPSHOTS = Path(__file__).parent / "snapshots"
PAIR = "a = ones(64, 48); b = ones(64, 48)\na + b"


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_the_tour_opens_and_the_keys_step_at_once(size):
    async with using(size=size) as user:
        assert "tour 1/" in user.screen
        await user.press(*"n" * 11, "p")
        assert user.session.stop.name == "reorder_dimensions"
        assert_snapshot(SNAPSHOTS / f"stage_{size[0]}x{size[1]}.txt", user.screen)


async def test_every_tour_case_opens_with_its_note():
    async with using(size=(80, 24)) as user:
        for case in user.desk.library.shelves[0].cases:
            assert case.name in user.screen
            assert case.description[:40] in user.page
            await user.press(".")
        await user.press("comma")
        assert "4 TiB" in user.page
        assert " cuda " in user.screen


async def test_the_plan_follows_the_text_and_the_stage_survives():
    async with using(PAIR) as user:
        await user.press(*"n" * 8)
        assert "fast_set_up  every operand is contiguous" in user.page
        await user.press("n")
        assert "skipped: the fast path" in user.page
        await user.press("p", "e", *"[0")
        assert "'[' was never closed" in user.screen
        assert "Showing the last plan" in user.page
        await user.type("]")
        assert "fast_set_up" in user.page
        assert "declined: `b[0]` has shape (48,)" in user.page


async def test_a_rejected_call_stops_at_the_stage_that_refused_and_then_returns():
    async with using(PAIR) as user:
        await user.press(*"n" * 8, "e", *".T")
        assert (user.session.stop.name, user.session.stop.outcome) == ("compute_shape", "refused")
        await user.press("escape", "n")
        assert "do not broadcast" in user.page
        await user.press("p")
        assert user.session.stop.name == "compute_names"
        await user.press("u")
        assert (user.text, user.session.stop.name) == (PAIR, "compute_names")


async def test_the_editor_highlights_completes_and_underlines_errors():
    async with using("x = ones(3)\nx") as user:
        await user.press("e", *".sigm")
        line = user.app.editor.get_line(1)
        assert [line.plain[span.start : span.end] for span in line.spans if "red" in span.style] == ["sigm"]
        await user.press("tab", *"()")
        assert user.session.call.call.spelling == "sigmoid"
        assert {span.style for span in user.app.editor.get_line(0).spans} >= {"blue", "yellow"}
        await user.type("q")
        assert user.text.endswith("x.sigmoid()q")


@pytest.mark.parametrize(
    ("before", "rest"),
    [
        ("torch.addcd", "iv"),
        ("x.contig", "uous"),
        ("dtype=bflo", "at16"),
        ("add", ""),
        ("ran", ""),
        ("# sigm", ""),
    ],
)
def test_completion(before, rest):
    assert completion(before, "ran = 1") == rest


async def test_calls_include_backward_ones_and_the_choice_survives_an_edit():
    async with using("x = ones(4, 3, requires_grad=True); (x * 3).sum().backward()", (160, 48)) as user:
        await user.click("mul in backward")
        assert "expanded" in user.page
        await user.press("e", "home", *"1;", "escape")
        assert (user.session.call.call.spelling, user.session.call.call.is_backward) == ("mul", True)
        await user.press("t")
        assert "autograd made this call" in user.said
        await user.press("[")
        assert user.session.call.call.spelling == "expand"


async def test_the_operand_table_in_elements_and_bytes():
    async with using("x = ones(4, 6, dtype=int16); x[1:] * x[0].float()", (160, 48)) as user:
        (row,) = [line for line in user.page.split("\n") if line.startswith("▸")]
        assert row.split() == [
            "▸",
            "x[1:]",
            "read",
            "int16",
            "→",
            "float32",
            "(3,",
            "6)",
            "(6,",
            "1)",
            "6",
            "contiguous",
        ]
        await user.press("b")
        assert "byte strides" in user.page
        assert "(12, 2)       12" in user.page


async def test_what_if_keys_change_the_selected_operand():
    async with using("a = ones(2, 3, 4, 5); b = ones(2, 3, 4, 5); a + b") as user:

        def strides():
            return [operand.meta.strides for operand in user.session.call.given]

        await user.press("l", "o", "t")
        assert strides() == [(60, 1, 15, 3), (60, 20, 1, 4)]
        await user.press("c", "c")
        assert strides()[1] == (60, 20, 5, 1)
        assert "`b`: it is contiguous already" in user.said
        await user.press("d", "end", "enter")
        assert "float32 → complex128" in user.page
        await user.press("g")
        assert "→" not in user.page.split("Loops")[0]
        await user.press("G")
        assert user.session.error.kind == "device"
        await user.press("u", "u", "U")
        assert user.text.endswith("b = b.to(torch.complex128); a + b")


async def test_a_remedy_is_applied_and_compared_with_the_pinned_plan():
    async with using("a = ones(64, 48); b = ones(48, 64).t(); a + b") as user:
        await user.press("5")
        assert "Nothing is pinned" in user.page
        await user.press("P", "F", "y")
        assert "the first difference is in `fast_set_up`" in user.page
        command = shlex.split(user.app.clipboard)
        assert "the first difference is in `fast_set_up`" in opscope(*command[1:]).out
        await user.press("x")
        assert "Nothing is pinned" in user.page


async def test_the_copied_command_reproduces_the_view():
    async with using("a = ones(4, 3, names=('N', 'C')); (a * 2).sum('N')") as user:
        await user.press("g", "[", "y")
        report = opscope(*shlex.split(user.app.clipboard)[1:], "--json").json
        assert (report["calls"][report["call"] - 1]["op"], report["results"][0]["device"]) == ("mul", "cuda")


async def test_history_outlives_the_app(tmp_path):
    path = tmp_path / "history.json"
    async with using(PAIR, history=History(path)) as user:
        await user.press("q")
    async with using("ones(1)", history=History(path)) as user:
        await user.press("h", "enter")
        assert user.text == PAIR
    path.write_text("{damaged")
    assert History(path).programs() == []


async def test_help_palette_theme_and_quit():
    async with using(PAIR, (160, 48)) as user:
        await user.press("?")
        assert [a.id for a in ACTIONS.values() if a.title[:24] not in user.screen] == []
        await user.press("n", "escape", "T")
        assert (user.session.stop, user.app.current_theme.dark) == (None, False)
        assert len(list(user.app.get_system_commands(user.app.screen))) == len(ACTIONS)
        await user.press("ctrl+p", *"Last element")
        await user.until(lambda: user.screen.count("Last element") == 2 and "Next element" not in user.screen)
        await user.press("enter")
        await user.until(lambda: "element 3,072 of 3,072" in user.page)
        await user.press("q")
        assert user.app.return_code == 0


def test_no_key_means_two_things_on_one_tab():
    for first in ACTIONS.values():
        rivals = [a.id for a in ACTIONS.values() if a.key == first.key and issubclass(a.page, first.page)]
        assert rivals == [first.id]


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_the_mouse_chooses_tabs_calls_and_hints(size):
    async with using(PAIR, size) as user:
        await user.click("n p stage")
        assert user.session.stop.name == "populate_operands"
        await user.click("2 ones")
        assert user.session.call.number == 2
        await user.click("2 Memory")
        assert user.desk.page is user.desk.memory


@pytest.mark.parametrize(
    "text", ["(", "1 + 1", "ones(2) + ones(3)", "x = '[/bold]'; x + ones(1)", "ones(0, 3) * 2"]
)
async def test_no_program_or_key_ends_the_app(text):
    async with using(text, (60, 16)) as user:
        await user.press(*"np][botlcP2", "right", ">", "end", "W", *"51Fyg", "e", "backspace")
        await user.pilot.resize_terminal(20, 6)
        await user.pilot.resize_terminal(160, 48)
        await user.settle()
        assert user.app.is_running
        assert "Stages" in user.screen


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[3] / "docs" / "tui.md").read_text(encoding="utf-8")
    keyed = [action for action in ACTIONS.values() if not action.id.startswith("tab-")]
    assert [a.id for a in keyed if f"| `{a.key_label}` | {a.title} |" not in manual] == []


async def test_an_edited_case_says_so_and_its_hint_returns_with_its_text():
    async with using() as user:
        await user.press(".", "t")
        assert "edited · tour 2/" in user.screen
        assert "»" not in user.page
        await user.press("u")
        assert "edited" not in user.screen
        assert "»" in user.page


async def test_a_warning_is_in_view_on_a_small_screen():
    async with using("x = ones(64, 64); x[:, 1:] += x[:, :-1]", (80, 24)) as user:
        assert user.page.startswith("Warning")
        assert user.page.count("Warning") == 1

"""Finding a slow line and a NaN in a model with the keys alone."""

import pytest

import opscope
from opscope.workbench.calls import Call, Site
from opscope.workbench.children import Ending
from opscope.workbench.scenario import load_scenario
from opscope.workbench.trace.observations import Conditions, Trace, TracedCall
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.tui.trace_tree import TraceTree
from tests.support import command_line
from tests.support.tui import using

each_size = pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=str)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    torch = pytest.importorskip("torch", reason="it traces PyTorch")
    from tests.support.planted_model import train

    class Attention(torch.nn.Module):
        def forward(self, scores):
            return scores.mT.softmax(-1)

    folder, model = tmp_path_factory.mktemp("runs"), torch.nn.Sequential(torch.nn.Identity(), Attention())
    scores = torch.randn(4, 512, 512)
    with opscope.trace(folder / "slow.trace"):
        for _ in range(3):
            model(scores)[0, 0].neg()
    with opscope.trace(folder / "strided.trace"):
        for _ in range(3):
            scores * scores.clone().mT
    for name, fault in (("good", None), ("nan", "overflow"), ("eps", "eps")):
        with opscope.trace(folder / f"{name}.trace", numerics=True):
            train(fault, torch.float16 if name == "nan" else torch.float32)
    return folder


@each_size
async def test_a_slow_line_is_on_the_first_screen_and_leads_to_a_case(runs, size, tmp_path):
    async with using(size=size, traces=[runs / "slow.trace"]) as user:
        assert "return scores.mT.softmax(-1)" in user.screen
        assert "▲ 1 of 1" in user.screen and "copy" in user.screen
        assert "1 Plan" in user.screen and "9 Trace" in user.screen
        await user.press("n")
        assert all(words in user.screen for words in ("stage 1 of 12", "populate_operands", "(4, 512, 512)"))
        await user.press("c")
        assert user.desk.page is user.desk.plan
        assert ".contiguous()" in user.text and "(4, 512, 512)" in user.page
        await user.press("9", "7")
        assert ".contiguous()" in user.text and "against torch" in user.page
        await user.press("9", "enter")
        assert ".contiguous()" not in user.text
        await user.press("9", "s")
        user.app.screen.query("Input").first().value = str(tmp_path / "slow.toml")
        await user.press("enter", "enter")
        assert "softmax" in load_scenario(tmp_path / "slow.toml").cases[0].run


async def test_a_slow_call_opens_with_the_blamed_operand_selected_and_its_remedy_in_view(runs):
    async with using(size=(80, 24), traces=[runs / "strided.trace"]) as user:
        assert "lost in 3 calls" in user.screen
        await user.press("enter")
        assert all(words in user.screen for words in ("▸ other", "make it once", "keep it", "F remedy"))
        await user.press("c")
        assert "other = other.contiguous()" in user.text and "Findings" not in user.page


@each_size
async def test_a_nan_is_on_the_first_screen_with_its_line_and_module(runs, size):
    async with using(size=size, traces=[runs / "nan.trace"]) as user:
        assert all(words in user.screen for words in ("h = h * 1e5", "in blocks.1", "NaN reached the loss"))
        await user.press("j")
        assert user.app.pane.scroll_offset.y == min(1, user.app.pane.max_scroll_y)
        await user.press("?")
        assert "Next finding" in user.screen and "A NaN began here" in user.screen
        await user.press("escape", "left", "left", "left")
        assert user.desk.trace.tree.node.kind == "module" and "h = h * 1e5" in user.page


async def test_two_runs_open_where_they_part(runs):
    async with using(size=(160, 48), traces=[runs / "good.trace", runs / "eps.trace"]) as user:
        assert "The runs first part here" in user.screen and "F first" in user.screen
        assert any("eps=1e-05" in line and "eps=1e-06" in line for line in user.page.split("\n"))
        assert any(line.count("float32 (") == 2 for line in user.page.split("\n"))


async def test_where_two_runs_part_comes_before_the_nan_that_follows(runs):
    async with using(size=(80, 24), traces=[runs / "good.trace", runs / "nan.trace"]) as user:
        assert "≠ 1 of" in user.screen and "The runs first part here" in user.screen


async def test_the_tree_sorts_groups_and_filters(runs):
    async with using(size=(160, 48), traces=[runs / "good.trace"]) as user:
        tree = user.desk.trace.tree
        await user.press("m", "S", "S", "S")
        lines = [node for node in tree.rows if node.kind == "line"]
        assert "by line, sorted by time" in user.screen and {x.depth for x in lines} == {1}
        assert [x.group.seconds for x in lines] == sorted((x.group.seconds for x in lines), reverse=True)
        assert all(
            x.call.module in user.desk.trace.item(x, 200)
            for x in tree.rows
            if x.kind == "call" and x.call.module
        )
        await user.press("/", *"softmax", "enter")
        assert all(tree.is_listed(call) for node in tree.rows for call in node.group.calls)
        assert (
            "softmax"
            in tree.report.trace.source_at(tree.node.call.file, tree.node.call.line) + tree.node.call.op
        )
        await user.press("/", *"[zz]", "enter")
        assert "no call matches `[zz]`" in user.said and tree.words == "softmax"


async def test_no_key_changes_a_program_that_the_tree_hides(runs):
    async with using(traces=[runs / "good.trace"]) as user:
        trace, program = user.desk.trace, user.session.call
        await user.press("home", "m", "/", *"linear", "enter")
        listed = [call for call in trace.tree.report.calls if trace.tree.is_listed(call)]
        await user.press(*"[" * len(listed), "]")
        assert trace.call is listed[1] and user.session.call is program
        for key in ".,uU":
            await user.press("9", key)
            assert user.desk.page is user.desk.plan


async def test_a_jump_in_the_tree_lands_between_its_neighbours(runs):
    async with using(size=(80, 24), traces=[runs / "good.trace"]) as user:
        tree, view = user.desk.trace.tree, user.app.choosers["tree"]
        await user.press("m", "end")
        assert tree.cursor == len(tree.rows) - 1
        await user.press("home", ">", ">", "<")
        assert tree.cursor == 10 == view.scroll_offset.y + view.size.height // 2
        await user.press(*["down"] * 5)
        assert tree.cursor == view.scroll_offset.y + view.size.height - 1


def test_only_what_is_unfolded_gets_rows():
    sites = (Site("a.py", k % 50, module=f"layers.{k % 20}") for k in range(20_000))
    calls = [TracedCall(Call("neg", site=site), model="Net", seconds=1e-6) for site in sites]
    tree = TraceTree(TraceReport(Trace([], Ending(0), 1, Conditions(), calls)))
    assert len(tree.rows) == 2 + 20 + 5 + 200


async def test_without_a_trace_its_tab_says_how_to_get_one():
    async with using() as user:
        await user.press("9")
        assert "opscope tui FILE.trace" in user.said
    assert "two traces" in command_line.opscope("tui", "a.trace", "b.toml").err


async def test_a_wide_list_has_room_for_a_shape_of_four_dims(tmp_path):
    case = '[[case]]\nname = "a"\ndescription = "9 calls"\nrun = "ones(1)"\nexpect.shape = [16, 64, 128, 128]'
    (tmp_path / "calls.toml").write_text(case)
    async with using(tmp_path / "calls.toml", (140, 40)) as user:
        await user.press("8")
        assert "(16, 64, 128, 128)" in user.screen


async def test_a_recording_opens_on_its_costliest_case_and_lists_counts(tmp_path):
    case = '[[case]]\nname = "{}"\ndescription = "{}"\nrun = "ones(2, 3).neg()"\nexpect.shape = [2, 3]\n'
    places = "".join(rf"\nnet.py:{line}: x = -x" for line in range(1, 30))
    cases = case.format("alias-1", "9 calls") + case.format(
        "neg-1", f"1,200 calls, moving 2,097,152 bytes{places}"
    )
    (tmp_path / "calls.toml").write_text(cases)
    async with using(tmp_path / "calls.toml") as user:
        assert "2/2 · neg-1" in user.screen
        assert "bytes · net.py:1: x = -x\n" in user.page
        await user.press("8")
        assert "alias-1            × 9            (2, 3)" in user.screen
        assert "neg-1          × 1,200     2 MiB  (2, 3)" in user.screen
        assert "\nnet.py:2: x = -x\n" in user.page

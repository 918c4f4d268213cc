"""The Diff and Bench tabs, and a checked kernel's findings."""

import shlex
from functools import partial

from opscope.engine.dispatch.registry import OPS
from opscope.workbench.compare import bench, timing
from opscope.workbench.diagnose.report import Request
from opscope.workbench.tui.check_flows import start_check
from opscope.workbench.tui.session import Document
from tests.support.command_line import opscope
from tests.support.tui import using


async def test_the_diff_tab_agrees_and_copies_its_command():
    async with using("-arange(12.0).view(3, 4).t()") as user:
        await user.press("6")
        assert "agrees with reference" in user.page
        await user.press("a", "down", "enter", "y")
        assert "agrees with numpy" in user.page
        assert "agrees with numpy" in opscope(*shlex.split(user.app.clipboard)[1:]).out


async def test_the_diff_tab_maps_the_errors_of_a_wrong_op(monkeypatch):
    monkeypatch.setitem(vars(OPS["neg"]), "reference", lambda input: abs(input))
    async with using("x = arange(-32.0, 32.0).view(8, 8); -x", (80, 24)) as user:
        await user.press("6")
        assert "31 of 64 elements" in user.page
        assert "error in ULP" in user.page
        assert "·███████" in user.page


async def test_the_bench_tab_waits_to_be_asked_and_forgets_an_edited_program(monkeypatch):
    monkeypatch.setattr(bench, "bench_program", partial(bench.bench_program, effort=timing.QUICK))
    async with using("a = ones(64, 48); b = ones(48, 64).t(); a + b", (80, 24)) as user:
        await user.press("7")
        assert user.desk.worker.latest is None
        await user.press("r", "y")
        assert [
            word for word in ("█", "ceiling", "strided access", "measured") if word not in user.page
        ] == []
        assert "measured" in user.screen and "`cpu` is the engine" in user.screen
        assert user.app.clipboard.startswith("opscope bench 'a = ")
        await user.press("F")
        assert "GB/s" not in user.page
        assert "Press `r`" in user.page


async def test_a_finding_opens_with_its_wrong_cells_marked(tmp_path):
    kernel = tmp_path / "kernel.py"
    kernel.write_text(
        "import numpy as np\n\ndef neg_(x):\n    y = np.ascontiguousarray(x)\n    y *= -1\n    return x\n"
    )
    async with using("ones(1)") as user:
        await user.press("K")
        for answer in (f"{kernel}:neg_", "", "", "neg_", "numpy"):
            user.app.focused.value = answer
            await user.press("enter")
        if len(user.desk.findings) > 1:
            await user.press("enter")
        assert "lost-write" in user.screen
        marks = sum(line.count("!") for line in user.page.split("\n") if line.lstrip()[:1].isdigit())
        assert marks == len(user.session.document.wrong_cells["self"]) > 0
        await user.press("c")
        assert "!" not in user.page
        await user.press("J", "enter")
        assert "! wrong" in user.page.replace("\N{NO-BREAK SPACE}", " ")
        await user.press("4")
        assert "not the kernel that was checked" in user.page


async def test_a_fused_kernels_finding_maps_its_wrong_result(tmp_path):
    (file := tmp_path / "k.py").write_text(
        "import numpy as np\n"
        "def kernel(x): return np.concatenate([2 * x[:-1], x[-1:]]) if x.ndim else 2 * x\n"
        "def reference(x): return 2 * x\n"
        "def example(): return (np.arange(1, 7, dtype=np.float32),)\n"
    )
    async with using("ones(1)") as user:
        names = {name: f"{file}:{name}" for name in ("kernel", "reference", "example")}
        start_check(user.desk, Request(**names, probes=5))
        await user.press("0", "enter")
        assert user.desk.page is user.desk.memory and "empty_strided" in user.text
        assert sum(line.count("!") for line in user.page.split("\n") if line.lstrip()[:1].isdigit()) == 1


async def test_a_smallest_case_of_six_lines_is_whole_on_a_small_screen():
    async with using("ones(1)", (80, 24)) as user:
        user.desk.open(Document("first = 1\n" + "x = ones(3)\n" * 4 + "x.neg()", is_finding=True))
        await user.press("2")
        assert "first = 1" in user.screen and "x.neg()" in user.screen


async def test_the_dialog_takes_a_reference_and_an_example(monkeypatch):
    requests = []
    monkeypatch.setattr("opscope.workbench.tui.check_flows.start_check", lambda _, x: requests.append(x))
    async with using("ones(1)", (80, 24)) as user:
        await user.press("K")
        assert "torch or numpy" in user.screen
        for answer in ("k.py:kernel", "k.py:reference ", "k.py:example", "", ""):
            user.app.focused.value = answer
            await user.press("enter")
    assert requests == [Request("k.py:kernel", reference="k.py:reference", example="k.py:example")]


async def test_bench_times_the_selected_call():
    async with using("x = ones(8); y = x.exp() + 1; y.sum()") as user:
        await user.press("[", "[", "7", "y")
        assert "This times `x.exp()`" in user.page
        assert shlex.split(user.app.clipboard)[2] == "x = ones(8); x.exp()"


async def test_values_have_their_extremes_and_memory_zooms_out():
    async with using("x = empty(384, 1500); x[:, 300:700].fill_(2); arange(-1.0, 5).log()") as user:
        await user.press("4")
        assert "min 0.0000  max 1.3863  1 NaN  1 inf" in user.page
        await user.press("[", "[", "2", "z")
        assert "in rows of 1,500" in user.page and "·█" in user.page.replace("▒", "").replace(
            "▓", ""
        ).replace("░", "")


async def test_a_check_that_compared_no_values_says_so(tmp_path):
    (tmp_path / "kernel.py").write_text("import numpy as np\ndef k(x):\n    return np.zeros_like(x)\n")
    async with using("ones(1)") as user:
        await user.press("K")
        for answer in (f"{tmp_path}/kernel.py:k", "", "", "rand_like", "numpy"):
            user.app.focused.value = answer
            await user.press("enter")
        assert "Inconclusive" in user.screen and "rand_like is random" in user.screen
        assert "No fault" not in user.said

"""Regenerate docs/images/tui.svg from the real app: python scripts/screenshot.py [OUTPUT]"""

import asyncio
import re
import sys
from pathlib import Path

from opscope import engine
from opscope.workbench import files
from opscope.workbench.tui.app import Workbench
from opscope.workbench.tui.opening import opening

OUTPUT = Path(__file__).parents[1] / "docs" / "images" / "tui.svg"
SIZE = (146, 49)
FONTS = "'Fira Code', 'DejaVu Sans Mono', Menlo, Consolas, monospace"


async def screenshot() -> str:
    engine.set_num_threads(2)  # the schedule names the thread count
    app = Workbench(*opening(None))
    async with app.run_test(size=SIZE) as pilot:
        await pilot.pause()
        return app.export_screenshot(title="opscope tui", simplify=True)


def self_contained(svg: str) -> str:
    """An image in a README may fetch no web font, so it names those that readers are likely to have."""
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    return svg.replace("Fira Code, monospace", FONTS).replace("<svg ", '<svg xml:space="preserve" ', 1)


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else OUTPUT
    files.write_text(path, self_contained(asyncio.run(screenshot())))
    print(f"wrote {path}")

"""The Diff and Bench tabs."""

from workbench.tui.pages.page import WorkedPage


class ComparingPage(WorkedPage):
    pass


class DiffPage(ComparingPage):
    title = "Diff"


class BenchPage(ComparingPage):
    title = "Bench"

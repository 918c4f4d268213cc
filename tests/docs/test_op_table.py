from scripts import op_table


def test_the_page_is_current():
    assert op_table.PAGE.read_text(encoding="utf-8") == op_table.page(), "run `python scripts/op_table.py`"

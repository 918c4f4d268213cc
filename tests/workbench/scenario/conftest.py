import textwrap

import pytest


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    """Saves a scenario in the working directory, and returns its relative path."""
    monkeypatch.chdir(tmp_path)

    def save(text, name="s.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path.relative_to(tmp_path)

    return save

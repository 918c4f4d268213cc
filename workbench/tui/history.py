"""The programs that the user has had in the editor, in this run and in earlier ones."""

import json
from contextlib import suppress
from pathlib import Path

from opscope.engine.core.errors import OpError
from opscope.workbench import files

_KEPT = 200
_LONGEST_KEPT = 20_000  # characters


class History:
    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._seen: list[str] = []
        self._behind: list[str] = []
        self._ahead: list[str] = []

    def remember(self, text: str) -> None:
        """Note a program that is about to be replaced."""
        if text.strip() and self._behind[-1:] != [text]:
            self._behind.append(text)
            self._seen.append(text)
            self._ahead.clear()

    def back(self, present: str) -> str:
        return self._move(self._behind, self._ahead, present, "earlier")

    def forward(self, present: str) -> str:
        return self._move(self._ahead, self._behind, present, "later")

    def _move(self, source: list[str], target: list[str], present: str, direction: str) -> str:
        while source and source[-1] == present:
            source.pop()
        if not source:
            raise OpError("argument", f"there is no {direction} program")
        target.append(present)
        self._seen.append(present)
        return source.pop()

    def programs(self) -> list[str]:
        """Newest first, each once."""
        return list(dict.fromkeys([*reversed(self._seen), *self._saved()]))

    def save(self, present: str) -> None:
        """A history that cannot be written is no reason to trouble someone who is leaving."""
        self.remember(present)
        if self._path:
            kept = [text for text in self.programs() if len(text) <= _LONGEST_KEPT][:_KEPT]
            with suppress(OpError):
                files.write_text(self._path, json.dumps(kept, indent=0))

    def _saved(self) -> list[str]:
        try:
            saved = json.loads(files.read_text(self._path)) if self._path else []
        except (OpError, ValueError):
            return []
        return [text for text in saved if isinstance(text, str)] if isinstance(saved, list) else []

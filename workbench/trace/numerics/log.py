"""What numerics notes of the run as a whole, in a file beside the journal. It too outlasts a crash."""

from contextlib import suppress
from pathlib import Path

import msgspec

from opscope.workbench.trace.numerics.records import Numerics, Summary

_NAME = "numerics"


class LogWriter:
    def __init__(self, folder: Path) -> None:
        self._file = (folder / _NAME).open("ab", buffering=0)

    def write(self, entry: Numerics | Summary) -> None:
        self._file.write(b"\n" + msgspec.json.encode(entry))

    def close(self) -> None:
        self._file.close()


def read_log(folder: Path) -> Numerics | None:
    numerics = None
    summaries: list[Summary] = []
    decoder = msgspec.json.Decoder(Numerics | Summary)
    with suppress(FileNotFoundError), (folder / _NAME).open("rb") as lines:
        for text in lines:
            with suppress(msgspec.DecodeError):  # it is blank, or the process died in it
                if isinstance(entry := decoder.decode(text), Numerics):
                    numerics, entry.summaries = entry, summaries
                else:
                    summaries.append(entry)
    return numerics

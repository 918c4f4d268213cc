"""The `.trace` file: a zip archive of `trace.json` and, if they were asked for, `values/*.npy`."""

import io
import os
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from opscope.engine.core.collector import collector_paused
from opscope.engine.core.errors import OpError, UsageError
from opscope.workbench import files
from opscope.workbench.trace.encoding import tagged, untagged
from opscope.workbench.trace.observations import Trace

FORMAT = 1
SUFFIX = ".trace"
_DOCUMENT = "trace.json"
_MOST_DOCUMENT_BYTES = 2**31
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


@dataclass
class _Header:
    format: int


@dataclass
class _Document(_Header):
    trace: Trace


def path_for_rank(path: Path) -> Path:
    """Under torchrun, `run.trace` becomes `run.rank0.trace`, unless its name says where `{rank}` goes."""
    rank = os.environ.get("RANK", "0")
    if "{rank}" in str(path):
        return Path(str(path).replace("{rank}", rank))
    if "RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1" or f"rank{rank}" in path.name:
        return path
    return path.with_name(f"{path.stem}.rank{rank}{path.suffix}")


def write_trace(path: Path, trace: Trace, values_folder: Path) -> None:
    stored = replace(trace, calls=[replace(traced, call=tagged(traced.call)) for traced in trace.calls])
    names = {name for x in trace.calls for saved in x.values for name in saved.storages + saved.results}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        document = msgspec.json.encode(_Document(FORMAT, stored))
        archive.writestr(_DOCUMENT, document, zipfile.ZIP_DEFLATED)
        for name in sorted(filter(None, names)):
            archive.write(values_folder / name, f"values/{name}")
    files.write_bytes(path, data.getvalue())


def read_trace(path: Path) -> Trace:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    with file:
        if file.read(2) != b"PK":
            raise UsageError(f"{path} is not a trace; `opscope trace -o {path} SCRIPT.py` makes one")
        try:
            with zipfile.ZipFile(file) as archive, collector_paused():
                return _decoded(_document_of(archive, path), path)
        except OpError:
            raise
        except (*_DAMAGE, msgspec.DecodeError) as error:
            cause = "it is cut short" if str(error) == "File is not a zip file" else error
            raise UsageError(f"the trace {path} is damaged: {cause}") from None


def _document_of(archive: zipfile.ZipFile, path: Path) -> bytes:
    if _DOCUMENT not in archive.namelist():
        raise UsageError(f"{path} is a zip archive, but not a trace: it holds no {_DOCUMENT}")
    if archive.getinfo(_DOCUMENT).file_size > _MOST_DOCUMENT_BYTES:
        raise OpError("limit", f"the calls in {path} take more than {_MOST_DOCUMENT_BYTES >> 30} GiB")
    return archive.read(_DOCUMENT)


def _decoded(document: bytes, path: Path) -> Trace:
    if (number := msgspec.json.decode(document, type=_Header).format) != FORMAT:
        raise OpError(
            "unsupported", f"{path} has format {number}, and this opscope reads {FORMAT}; upgrade it"
        )
    trace = msgspec.json.decode(document, type=_Document).trace
    for traced in trace.calls:
        traced.call = untagged(traced.call)
        if not all(iterator.operands for iterator in traced.iterators):
            raise ValueError("an iterator has no operands")
    if trace.numerics:
        trace.numerics.check_links([traced.origin for traced in trace.calls])
    return trace

"""Reading text as people save it, and writing it so that no failure leaves half a file."""

import codecs
import json
import os
import stat
from pathlib import Path

from opscope.engine.core.errors import OpError, UsageError

MAX_FILE_BYTES = 256 * 2**20


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, origin: str) -> str:
    """Text from UTF-8, UTF-16 or UTF-32, with no byte-order mark and `\\n` between lines."""
    if len(data) > MAX_FILE_BYTES:
        raise OpError("limit", f"{origin} is larger than {MAX_FILE_BYTES >> 20} MiB")
    encoding = json.detect_encoding(data)
    try:
        return plain_newlines(data.decode(encoding))
    except UnicodeDecodeError as error:
        lines = plain_newlines(error.object[: error.start].decode(encoding, "replace")).split("\n")
        place = f"{origin}:{len(lines)}:{len(lines[-1]) + 1}"
        message = f"{place}: this is not {error.encoding.upper()} text; save it as UTF-8"
        raise UsageError(message) from None


def encode_like(saved: bytes, text: str) -> bytes:
    """The text in the encoding of a file that has been read, and with its line ends."""
    encoding = json.detect_encoding(saved)
    old = saved.decode(encoding)
    text = text.replace("\n", "\r\n" if "\r\n" in old else "\r" if "\r" in old else "\n")
    if saved.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):  # Python would write its own order
        return f"\ufeff{text}".encode(f"{encoding}-be")
    return text.encode(encoding)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            blocks = iter(lambda: file.read(2**20), b"")
            # An endless file, such as a device, is cut off just past the limit.
            return b"".join(
                block for _, block in zip(range(MAX_FILE_BYTES // 2**20 + 1), blocks, strict=False)
            )
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, data: bytes) -> None:
    """Replace a file all at once or not at all. It keeps its permissions, and links to it stay."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a pipe or a device cannot be replaced
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise OpError("limit", f"cannot write {path}: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".opscope-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """So that a long run does not end in a file that cannot be written."""
    import tempfile  # it would slow every command's start

    nearest = next(parent for parent in path.resolve().parents if os.path.exists(parent))
    try:
        with tempfile.TemporaryDirectory(prefix=".opscope-", dir=nearest):
            pass
    except OSError as error:
        raise OpError("limit", f"cannot write {path}: {error.strerror}") from None


def is_toml(path: Path | str) -> bool:
    return str(path).lower().endswith(".toml")


def bundled_scenarios() -> Path:
    """The scenario library: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    packaged = package / "bundled_scenarios"
    return packaged if packaged.is_dir() else package.parent / "scenarios"

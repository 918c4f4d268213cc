"""Reading text as people save it, and writing it so that no failure leaves half a file."""

import codecs
import os
import stat
from pathlib import Path

from opscope.engine.core.errors import OpError

MAX_FILE_BYTES = 256 * 2**20

# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def encoding_of(data: bytes) -> tuple[bytes, str]:
    """The byte-order mark, which may be empty, and the encoding of what follows it."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return mark, encoding
    # Without a mark, UTF-16 shows as a zero beside each ASCII character.
    head = data[:4]
    if len(head) == 4 and not any(head[1::2]) and all(head[::2]):
        return b"", "utf-16-le"
    if len(head) == 4 and not any(head[::2]) and all(head[1::2]):
        return b"", "utf-16-be"
    return b"", "utf-8"


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, origin: str) -> str:
    """Text from UTF-8, UTF-16 or UTF-32, with no byte-order mark and `\\n` between lines."""
    if len(data) > MAX_FILE_BYTES:
        raise OpError("limit", f"{origin} is larger than {MAX_FILE_BYTES >> 20} MiB")
    mark, encoding = encoding_of(data)
    body = data[len(mark) :]
    try:
        return plain_newlines(body.decode(encoding))
    except UnicodeDecodeError as error:
        lines = plain_newlines(body[: error.start].decode(encoding, "replace")).split("\n")
        place = f"{origin}:{len(lines)}:{len(lines[-1]) + 1}"
        raise OpError("syntax", f"{place}: this is not {encoding.upper()} text; save it as UTF-8") from None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            blocks = iter(lambda: file.read(2**20), b"")
            # An endless file, such as a device, is cut off just past the limit.
            return b"".join(
                block for _, block in zip(range(MAX_FILE_BYTES // 2**20 + 1), blocks, strict=False)
            )
    except OSError as error:
        raise OpError("syntax", f"cannot read {path}: {error.strerror}") from None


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


def bundled_scenarios() -> Path:
    """The scenario library: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    packaged = package / "bundled_scenarios"
    return packaged if packaged.is_dir() else package.parent / "scenarios"

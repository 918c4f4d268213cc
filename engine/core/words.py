"""Numbers in messages."""


def counted(count: int, noun: str) -> str:
    """As in `1 call` and `1,024 calls`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def byte_size(count: int) -> str:
    """As in `12 bytes` and `1.5 MiB`."""
    units = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = min(max(count.bit_length() - 1, 0) // 10, len(units))
    return f"{round(count / 1024**power, 1):g} {units[power - 1]}" if power else counted(count, "byte")

"""Numbers and types in messages."""


def counted(count: int, noun: str) -> str:
    """As in `1 call` and `1,024 calls`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def byte_size(count: int) -> str:
    """As in `12 bytes` and `1.5 MiB`."""
    units = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = min(max(count.bit_length() - 1, 0) // 10, len(units))
    return f"{round(count / 1024**power, 1):g} {units[power - 1]}" if power else counted(count, "byte")


def type_name(value: object) -> str:
    """As in `int` and `torch.Tensor`: another library's class may have the name of one of ours."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    return kind.__name__ if library in ("builtins", "opscope", "__main__") else f"{library}.{kind.__name__}"

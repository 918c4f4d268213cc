"""Interprets the PTX that numba makes of a kernel, so that the compiled code's results can be checked.

It knows the instructions that the engine's kernels and libdevice use, and refuses any other. Registers hold
raw bits. Approximate instructions are computed exactly.
"""

import ctypes
import math
import operator
import re
import struct
from fractions import Fraction
from functools import cache, reduce

import numpy as np

_FLOAT_CODES = {"f16": "e", "f32": "f", "f64": "d"}
_UNSIGNED_CODES = {"f16": "H", "f32": "I", "f64": "Q"}
_ARRAY = r"\.(?:shared|local|global|const) \.align \d+ \.(\w+)\s+([\w$]+)\[(\d+)\](?: = \{(.*)\})?;"
_TYPE = re.compile(r"[bsuf](8|16|32|64)|pred")
_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ORDERS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}


def _bits(kind):
    return 1 if kind == "pred" else int(kind[1:])


@cache
def _decoder(kind):
    width = _bits(kind)
    mask, sign = (1 << width) - 1, 1 << width - 1
    if kind[0] == "f":
        unpack = struct.Struct(_FLOAT_CODES[kind]).unpack
        return lambda bits: np.float64(unpack((bits & mask).to_bytes(width // 8, "little"))[0])
    return (lambda bits: (bits + sign & mask) - sign) if kind[0] == "s" else mask.__and__


def _encoder(kind):
    """A signed result keeps its sign, since a wider register is extended."""
    if kind[0] == "f":
        narrow, unsigned = np.dtype(_FLOAT_CODES[kind]).type, struct.Struct(_UNSIGNED_CODES[kind]).unpack
        return lambda value: unsigned(narrow(value))[0]
    wrap = _decoder(kind)
    return lambda value: wrap(int(value))


def _rounded(kind, formula, values, words):
    """`formula` in exact arithmetic, then rounded once in the instruction's mode."""
    rough = formula(*values)
    if not all(map(math.isfinite, (*values, rough))):
        return rough
    exact = formula(*(Fraction(value if isinstance(value, int) else float(value)) for value in values))
    if not exact:
        return rough if rough == 0 else 0.0
    narrow = np.dtype(_FLOAT_CODES[kind]).type
    near = narrow(float(exact))
    if not np.isfinite(near) or Fraction(float(near)) == exact:
        return near
    other = np.nextafter(near, narrow(math.inf if exact > float(near) else -math.inf))
    for word, pick in {"rm": min, "rp": max, "rz": lambda *pair: min(pair, key=abs)}.items():
        if word in words:
            return pick(near, other)
    nearer = np.isfinite(other) and abs(Fraction(float(other)) - exact) < abs(Fraction(float(near)) - exact)
    return other if nearer else near


def _quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _permute(a, b, selector):
    source, result = (b << 32 | a).to_bytes(8, "little"), 0
    for k in range(4):
        nibble = selector >> 4 * k & 15
        byte = source[nibble & 7]
        result |= (255 * (byte >> 7) if nibble & 8 else byte) << 8 * k
    return result


def _insert(field, base, start, length):
    mask = (1 << length) - 1 << start
    return base & ~mask | field << start & mask


_INTEGER = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert,
    "div": _quotient, "rem": lambda a, b: a - _quotient(a, b) * b, "prmt": _permute, "bfi": _insert,
    "shl": lambda a, n: a << min(n, 64), "shr": lambda a, n: a >> min(n, 64), "min": min, "max": max,
}  # fmt: skip
_EXACT = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "fma": lambda a, b, c: a * b + c}
_FLOAT = _EXACT | {
    "div": operator.truediv, "neg": operator.neg, "abs": abs, "min": np.fmin, "max": np.fmax, "sqrt": np.sqrt,
    "rcp": np.reciprocal, "rsqrt": lambda x: 1 / np.sqrt(x), "ex2": np.exp2, "lg2": np.log2,
    "copysign": lambda sign, size: np.copysign(size, sign),
}  # fmt: skip


def _comparison(words, kind):
    name = words[0]
    if kind[0] != "f":
        return _ORDERS[name]
    if name in ("nan", "num"):
        return lambda a, b: (a != a or b != b) == (name == "nan")
    return lambda a, b: name.endswith("u") if a != a or b != b else _ORDERS[name[:2]](a, b)


def _conversion(words, target, source):
    def convert(x):
        for word in _TO_INTEGER.keys() & words:
            x = _TO_INTEGER[word](x)
        if target[0] == "f":
            x = min(max(x, 0), 1) if "sat" in words and x == x else 0 if "sat" in words else x
            return _rounded(target, float if x == 0 else operator.pos, [x], words)
        if source[0] != "f":
            return x
        lowest = -(target[0] == "s") << _bits(target) - 1
        if x != x:
            return 0 if (source, _bits(target)) == ("f32", 32) else 1 << _bits(target) - 1
        return int(max(lowest, min(lowest + (1 << _bits(target)) - 1, float(x))))

    return convert


def _semantics(name, words, kinds):
    """The result's type, each operand's type and the function of an instruction that only computes."""
    kind = kinds[0]
    if name == "cvt":
        return kind, kinds[1:], _conversion(words, *kinds)
    if name == "setp":
        return "pred", [kind] * 2, _comparison(words, kind)
    if name == "selp":
        raw = f"b{_bits(kind)}"
        return raw, [raw, raw, "pred"], lambda a, b, condition: a if condition else b
    if name == "testp":
        return "pred", [kind], {"finite": np.isfinite, "infinite": np.isinf}[words[0]]
    if kind[0] == "f":
        if name == "fma" or (name in _EXACT and {"rm", "rp", "rz"} & set(words)):
            return kind, [kind] * 3, lambda *values: _rounded(kind, _EXACT[name], values, words)
        return kind, [kind] * 2, _FLOAT[name]
    width = _bits(kind)
    if name in ("mul", "mad"):
        result = f"{kind[0]}{2 * width}" if "wide" in words else kind
        return result, [kind, kind, result], lambda a, b, c=0: (a * b >> width * ("hi" in words)) + c
    if name == "shf":
        side = (lambda x, n: x << n >> 32) if "l" in words else operator.rshift
        return kind, [kind] * 3, lambda a, b, n: side(b << 32 | a, n & 31 if "wrap" in words else min(n, 32))
    if name == "bfe":
        return kind, [kind] * 3, lambda a, start, length: _decoder(f"{kind[0]}{length}")(a >> start)
    if name == "clz":
        return "u32", [kind], lambda a: width - a.bit_length()
    return kind, [kind, "u32"] if name in ("shl", "shr") else [kind] * 4, _INTEGER[name]


class Module:
    """One kernel. `is_allocated(address, size)` guards its accesses to global memory."""

    def __init__(self, ptx, is_allocated):
        self._is_allocated = is_allocated
        text = re.sub(r"//.*", "", ptx)
        self._offsets, self._variables = {}, bytearray()  # shared and local arrays, and libdevice's tables
        for kind, name, count, values in re.findall(_ARRAY, text):
            size = _bits(kind) // 8
            contents = b"".join(int(v).to_bytes(size, "little") for v in re.findall(r"\d+", values))
            self._offsets[name] = len(self._variables)
            self._variables += contents.ljust(-(-int(count) * size // 16) * 16, b"\0" if values else b"\xcd")
        header, body = re.search(r"\.entry \w+\((.*?)\).*?\{(.*)\}", text, re.DOTALL).groups()
        self.parameters = re.findall(r"\.param \.(\w+) (\w+)", header)
        self._labels, self._code = {}, []
        for statement in body.split(";"):
            for label in re.findall(r"([\w$]+):", statement):
                self._labels[label] = len(self._code)
            statement = re.sub(r"[\w$]+:", "", statement).strip().lstrip("{} \n\t")
            if statement and not statement.startswith("."):
                self._code.append(self._instruction(statement))

    def launch(self, blocks, threads, parameter_pointers):
        pointers = (ctypes.c_void_p * len(self.parameters)).from_address(parameter_pointers)
        constants = dict(zip((name for _, name in self.parameters), pointers, strict=True))
        with np.errstate(all="ignore"):
            for block in range(blocks):
                # Threads run one at a time, and hold nothing local across a barrier, so they can share this.
                variables = (ctypes.c_char * len(self._variables)).from_buffer_copy(self._variables)
                common = (
                    constants | self._offsets | {"%ctaid.x": block, "variables": ctypes.addressof(variables)}
                )
                running = [self._thread(common | {"%tid.x": thread}) for thread in range(threads)]
                while (stops := {next(thread, None) for thread in running}) != {None}:
                    assert len(stops) == 1, "divergent barriers"

    def _thread(self, registers):
        position = 0
        while True:
            guard, wanted, action = self._code[position]
            position += 1
            if guard and registers[guard] != wanted:
                continue
            if action == "ret":
                return
            if action == "bar":
                yield position
            elif isinstance(action, str):
                position = self._labels[action]
            else:
                action(registers)

    def _instruction(self, statement):
        negated, guard, opcode, rest = re.fullmatch(
            r"(?:@(!?)(\S+)\s+)?(\S+)\s*(.*)", statement, re.S
        ).groups()
        name, *words = opcode.split(".")
        kinds = [word for word in words if _TYPE.fullmatch(word)]
        operands = re.findall(r"\{.*?\}|[^,\s]+", rest)
        if name in ("ret", "bar", "bra"):
            action = operands[0] if name == "bra" else name
        elif name in ("ld", "st"):
            action = self._access(name, words, kinds[0], *(operands if name == "ld" else operands[::-1]))
        elif "cc" in words or name in ("addc", "subc", "madc"):
            action = _with_carry(name, words, _bits(kinds[0]), operands)
        elif name in ("mov", "cvta"):
            action = _move(kinds[0], *operands)
        else:
            action = _computation(*_semantics(name, words, kinds), operands)
        return guard, int(not negated), action

    def _access(self, name, words, kind, values, place):
        base, _, offset = place.strip("[]").partition("+")
        names, size, offset = _names(values), _bits(kind) // 8, int(offset or 0)
        readers = list(map(_reader, names))
        is_variable = {"shared", "local", "const", "nc"} & set(words)
        is_global, total = "global" in words, size * len(names)

        def access(registers):
            address = registers[base] + offset
            assert address % total == 0, "misaligned access"
            if is_variable:
                address %= 2**32
                assert address + total <= len(self._variables), "access out of bounds"
                address += registers["variables"]
            elif is_global:
                assert self._is_allocated(address, total), "access out of bounds"
            for k, register in enumerate(names):
                at = address + k * size
                if name == "st":
                    ctypes.memmove(at, (readers[k](registers) % 256**size).to_bytes(size, "little"), size)
                else:
                    registers[register] = int.from_bytes(
                        ctypes.string_at(at, size), "little", signed=kind[0] == "s"
                    )

        return access


def _names(operand):
    return re.findall(r"[^{},\s]+", operand)


def _reader(operand):
    if operand[0].isdigit() or operand[0] == "-":
        number = (
            int(operand[2:], 16) if operand[:2] in ("0f", "0F", "0d", "0D") else int(operand.rstrip("U"), 0)
        )
        return lambda registers: number
    return lambda registers: registers.get(operand, 0xCDCDCDCD)  # the compiler may move undefined values


def _move(kind, target, source):
    targets, readers = _names(target), list(map(_reader, _names(source)))
    piece, part = _bits(kind) // len(readers), _bits(kind) // len(targets)
    if piece == part:
        return _computation(f"b{part}", [f"b{part}"], int, [target, source])

    def move(registers):
        whole = reduce(
            operator.or_, (read(registers) % 2**piece << k * piece for k, read in enumerate(readers))
        )
        for k, name in enumerate(targets):
            registers[name] = (whole >> k * part) % 2**part

    return move


def _with_carry(name, words, width, operands):
    readers, sign = list(map(_reader, operands[1:])), -1 if name.startswith("sub") else 1

    def compute(registers):
        *factors, last = (read(registers) % 2**width for read in readers)
        first = (math.prod(factors) >> width * ("hi" in words)) % 2**width
        total = first + sign * (last + (registers["carry"] if name.endswith("c") else 0))
        registers[operands[0]] = total % 2**width
        if "cc" in words:
            registers["carry"] = abs(total >> width)

    return compute


def _computation(result, kinds, function, operands):
    target, encode = operands[0], _encoder(result)
    sources = list(zip(map(_decoder, kinds), map(_reader, operands[1:]), strict=False))

    def compute(registers):
        registers[target] = encode(function(*[decode(read(registers)) for decode, read in sources]))

    return compute

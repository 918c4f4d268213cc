"""ATen's schema language: `ns::name.overload(Type name=default, *, ...) -> returns`."""

import re
from functools import lru_cache
from typing import NamedTuple, NoReturn

from opscope.engine.core.errors import SchemaError, suggestion

BASE_TYPES = frozenset({
    "Tensor", "Scalar", "int", "SymInt", "float", "SymFloat", "complex", "bool", "SymBool", "str",
    "ScalarType", "Device", "DeviceIndex", "Layout", "MemoryFormat", "QScheme", "Dimname", "Generator",
    "Storage", "Stream", "Any", "NoneType", "Dict", "Future", "RRef", "Await",
    "Dim",  # not ATen's: a dim given by position or by name
})  # fmt: skip
MAX_NESTING = 32

_NAME = re.compile(r"[A-Za-z_]\w*")
_OP_NAME = re.compile(r"(?:[A-Za-z_]\w*::)?[A-Za-z_]\w*")
_ALIAS = re.compile(r"\((?:[\w|]+|\*)!?(?: *-> *[\w|*]+)?\)|!")
_LIST = re.compile(r"\[(\d{0,9})\]")
_ATOM = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[-+]?[\w.]+(?:[-+]\d+)?)"""
_DEFAULT = re.compile(rf"{_ATOM}|\[ *(?:{_ATOM}(?: *, *{_ATOM})*)? *\]")


class Type(NamedTuple):
    """A base type, or "list", "optional" or "tuple" over its `elements`."""

    name: str
    elements: tuple["Type", ...] = ()
    size: int | None = None  # of a list such as int[2]
    alias: str = ""  # such as "(a!)"

    def __str__(self) -> str:
        inner = ", ".join(map(str, self.elements))
        if self.name == "list":
            return f"{inner}[{'' if self.size is None else self.size}]{self.alias}"
        if self.name == "optional":
            return f"{inner}?"
        if self.name == "tuple":
            return f"({inner})"
        return f"{self.name}({inner})" if inner else self.name + self.alias


class Argument(NamedTuple):
    type: Type
    name: str = ""  # a return may have none
    default: str | None = None  # as written
    keyword_only: bool = False

    def __str__(self) -> str:
        return f"{self.type} {self.name}".rstrip() + ("" if self.default is None else f"={self.default}")


class Schema(NamedTuple):
    name: str  # with its namespace, if it has one
    overload: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    is_vararg: bool = False
    is_varret: bool = False

    def __str__(self) -> str:
        arguments = [str(argument) for argument in self.arguments if not argument.keyword_only]
        if keywords := [str(argument) for argument in self.arguments if argument.keyword_only]:
            arguments += ["*", *keywords]
        arguments += ["..."] * self.is_vararg
        returns = ", ".join([*map(str, self.returns), *["..."] * self.is_varret])
        if len(self.returns) + self.is_varret != 1 or returns.startswith("("):
            returns = f"({returns})"
        name = f"{self.name}.{self.overload}" if self.overload else self.name
        return f"{name}({', '.join(arguments)}) -> {returns}"


def parse_schema(text: str) -> Schema:
    """Read a schema. `str()` of the result gives the text back, in ATen's spacing."""
    if not isinstance(text, str):
        raise SchemaError(f"a schema is a string, not {type(text).__name__}")
    return _parse(text)


@lru_cache(maxsize=1024)
def _parse(text: str) -> Schema:
    return _Parser(text).schema()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0

    def schema(self) -> Schema:
        name = self.require(_OP_NAME, "an op name")
        overload = self.require(_NAME, "an overload name") if self.accept(".") else ""
        self.expect("(")
        arguments, is_vararg = self.arguments()
        self.expect("->")
        returns, is_varret = self.returns()
        self.skip_spaces()
        if self.position < len(self.text):
            self.fail("unexpected text after the returns")
        return Schema(name, overload, arguments, returns, is_vararg, is_varret)

    def arguments(self) -> tuple[tuple[Argument, ...], bool]:
        arguments: list[Argument] = []
        keyword_only = False
        while not self.accept(")"):
            if arguments:
                self.expect(",")
            if self.accept("..."):
                self.expect(")")
                return tuple(arguments), True
            if not keyword_only and self.accept("*"):
                keyword_only = True
                self.expect(",")
            type_, name = self.type(), self.require(_NAME, "an argument name")
            if any(argument.name == name for argument in arguments):
                self.fail(f"two arguments are named `{name}`")
            default = self.require(_DEFAULT, "a default value") if self.accept("=") else None
            arguments.append(Argument(type_, name, default, keyword_only))
        return tuple(arguments), False

    def returns(self) -> tuple[tuple[Argument, ...], bool]:
        if self.accept("..."):
            return (), True
        if not self.accept("("):
            return (self.one_return(),), False
        returns: list[Argument] = []
        while not self.accept(")"):
            if returns:
                self.expect(",")
            if self.accept("..."):
                self.expect(")")
                return tuple(returns), True
            returns.append(self.one_return())
        # What looked like several returns may be the start of one: `(int, int)[]`.
        as_tuple = Type("tuple", tuple(one.type for one in returns))
        if (whole := self.suffixes(as_tuple, 1)) != as_tuple:
            return (Argument(whole),), False
        return tuple(returns), False

    def one_return(self) -> Argument:
        return Argument(self.type(), self.match(_NAME) or "")

    def type(self, depth: int = 0) -> Type:
        if depth > MAX_NESTING:
            self.fail(f"types nest more than {MAX_NESTING} deep")
        if self.accept("("):
            return self.suffixes(Type("tuple", self.element_types(depth)), depth)
        name = self.require(_NAME, "a type")
        if name not in BASE_TYPES:
            self.position -= len(name)
            self.fail(f"unknown type `{name}`", suggestion(name, BASE_TYPES))
        if name in ("Dict", "Future", "RRef", "Await"):
            self.expect("(")
            return self.suffixes(Type(name, self.element_types(depth)), depth)
        return self.suffixes(Type(name, alias=self.match(_ALIAS) or ""), depth)

    def element_types(self, depth: int) -> tuple[Type, ...]:
        elements = [self.type(depth + 1)]
        while self.accept(","):
            elements.append(self.type(depth + 1))
        self.expect(")")
        return tuple(elements)

    def suffixes(self, type_: Type, depth: int) -> Type:
        while True:
            depth += 1
            if depth > MAX_NESTING:
                self.fail(f"types nest more than {MAX_NESTING} deep")
            if self.accept("?"):
                type_ = Type("optional", (type_,))
            elif brackets := self.match(_LIST):
                size = int(brackets[1:-1]) if brackets != "[]" else None
                type_ = Type("list", (type_,), size, self.match(_ALIAS) or "")
            else:
                return type_

    def skip_spaces(self) -> None:
        while self.text[self.position : self.position + 1].isspace():
            self.position += 1

    def accept(self, literal: str) -> bool:
        self.skip_spaces()
        found = self.text.startswith(literal, self.position)
        self.position += len(literal) * found
        return found

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            self.fail(f"expected `{literal}`")

    def match(self, pattern: re.Pattern[str]) -> str | None:
        self.skip_spaces()
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
            return found[0]
        return None

    def require(self, pattern: re.Pattern[str], what: str) -> str:
        return self.match(pattern) or self.fail(f"expected {what}")

    def fail(self, problem: str, hint: str = "") -> NoReturn:
        raise SchemaError(f"{problem} at column {self.position + 1} of schema {self.text[:200]!r}{hint}")

"""The workbench asks an op's traits, so that a new op needs no change to it.

A table from names to implementations, such as NumPy's ops, is no branch: it is looked up, not compared.
"""

import ast
import operator
import re
from pathlib import Path

import pytest

from opscope import engine  # noqa: F401
from opscope.engine.dispatch.registry import OPS, SPELLINGS

WORKBENCH = Path(__file__).parents[2] / "workbench"

OP_NAMES = {*OPS, *SPELLINGS}
PYTHON_OPERATORS = {*vars(operator), "complex"}  # the interpreter goes by these for numbers and lists
SEARCHES = ("startswith", "endswith", "match", "fullmatch", "search")


def last_word(node):
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Subscript(slice=ast.Constant(value=word)):
            return word
        case ast.Call(func=ast.Attribute(value=text)):  # name.removesuffix("_")
            return last_word(text)
    return None


def is_surely_an_op_name(node):
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return is_surely_an_op_name(node.func.value)
    owner = node.value if isinstance(node, ast.Attribute | ast.Subscript) else None
    return last_word(node) == "name" and last_word(owner) == "op"


def texts_in(node, constants):
    """The strings of a literal or of a collection, which may be written elsewhere in the file."""
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value
        elif isinstance(part, ast.Name):
            yield from constants.get(part.id, ())


def comparisons_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=left, comparators=others):
                yield node.lineno, [left, *others]
            case ast.Match(subject=subject, cases=cases):
                for part in subject.elts if isinstance(subject, ast.Tuple) else [subject]:
                    yield node.lineno, [part, *(case.pattern for case in cases)]
            case ast.Call(func=ast.Attribute(value=text, attr=method), args=args) if method in SEARCHES:
                yield node.lineno, [text, *args]


def constants_in(tree, imported):
    constants = dict(imported)
    for node in tree.body:
        match node:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value):
                if value and not isinstance(value, ast.Dict | ast.DictComp):
                    constants[last_word(target)] = set(texts_in(value, constants))
    return constants


def is_a_named_op(node):
    match node:
        case ast.Subscript(value=table, slice=ast.Constant()):
            return last_word(table) in ("OPS", "SPELLINGS")
        case ast.Call(func=finder, args=[ast.Constant()]):
            return last_word(finder) == "find_op"
    return False


def branches_in(source, not_ops=frozenset(), imported=()):
    """The lines that compare an op's family, or the op or its name with a literal."""
    tree = ast.parse(source)
    constants = constants_in(tree, imported)

    def is_branch(sides):
        if any(is_a_named_op(part) for side in sides for part in ast.walk(side)):
            return True
        for subject in sides:
            others = [side for side in sides if side is not subject and not is_surely_an_op_name(side)]
            texts = {text for side in others for text in texts_in(side, constants)}
            word = last_word(subject)
            if word == "family" or (texts and is_surely_an_op_name(subject)):
                return True
            names_an_argument = last_word(getattr(subject, "value", None)) == "argument"  # such as `index`
            if word in ("name", "spelling") and OP_NAMES & texts - not_ops and not names_an_argument:
                return True
            if re.search(r"(^|_)op(_name)?$", str(word)) and any(
                name.startswith(tuple(texts)) for name in OP_NAMES
            ):
                return True
        return False

    return sorted({line for line, sides in comparisons_in(tree) if is_branch(sides)})


def test_no_file_branches_on_an_ops_name_or_family():
    sources = {path: path.read_text(encoding="utf-8") for path in sorted(WORKBENCH.rglob("*.py"))}
    found, public = [], {}
    for source in sources.values():
        for name, texts in constants_in(ast.parse(source), {}).items():
            if name and name[0].isupper():
                public[name] = public.get(name, set()) | texts
    for path, source in sources.items():
        package = path.relative_to(WORKBENCH).parts[0]
        not_ops = PYTHON_OPERATORS if package == "language" else frozenset()
        lines = branches_in(source, not_ops, public)
        file = path.relative_to(WORKBENCH).as_posix()
        found += [f"{file}:{line}" for line in lines]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        'op.family == "view"',
        'facts["family"] in KINDS',
        'call.op.name != "sum"',
        '"empty" in call.op.name',
        'subject.op.name.startswith("arg")',
        'call.op.startswith("nll_loss")',
        'call.spelling == "copy_"',
        'name.removesuffix("_") in ("fill", "zero")',
        'CASTS = frozenset({"to", "type_as"})\nBOTH = CASTS | OTHERS\nif call.name in BOTH: pass',
        'match op.name:\n    case "relu": pass',
        'match call.name, call.args:\n    case "t", (): pass',
        'self.written_op in ("pad", "repeat_interleave")',
        'op_name == "relu"',
        'call.op is OPS["add"]',
        'op in (find_op("sum"), other)',
        'SUMS: set[str] = {"sum", "mean"}\nif call.name in SUMS: pass',
    ],
)
def test_each_kind_of_branch_is_seen(source):
    assert branches_in(source)


def test_names_that_another_file_lists_are_seen():
    assert branches_in("call.name in CASTS", imported={"CASTS": {"type_as"}})


@pytest.mark.parametrize(
    "source",
    [
        "op.has(Trait.VIEWS)",
        'IMPLEMENTATIONS = {"add": np.add}\nIMPLEMENTATIONS.get(op.name)',
        'call.name == "backward"',
        'expect["call"] in (call.spelling, call.op.name)',
    ],
)
def test_lookups_and_other_names_are_no_branches(source):
    assert not branches_in(source)

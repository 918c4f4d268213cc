"""Telling a kernel that declines an input from one that trips over it."""

import re

from opscope.workbench.diagnose.child import Message

# How checks on arguments word their complaints, in Python, ATen, numba and ctypes.
_DECLINING = re.compile(
    r"support|implemented|must (be|have|match)|expect(ed|s)\b|requires?\b|\bneeds?\b|\bonly\b(?! integer)"
    r"|no matching definition|not allowed|is not contiguous|(has to|should) (be|have)",
    re.IGNORECASE,
)
_ABOUT_INPUTS = re.compile(
    r"contig|stride|layout|offset|dtype|float|half|\bint|shape|size|dim|rank|empty|broadcast|align|multiple",
    re.IGNORECASE,
)
# What a library, or compiled code, may fairly not take. Sizes that do not fit each other are no such limit.
_LIMITS = re.compile(
    r"support|implemented|matching definition|contig|stride|align|offset|storage"
    r"|multiple of|divisible|power of|at most|\beven\b| [<>]=? ",
    re.IGNORECASE,
)
_DEVICE_FAULT = re.compile(r"cuda ?error|launch|illegal", re.IGNORECASE)  # checked by the same macros
_CHECKS = {"AssertionError", "ValueError", "TypeError"}
_ACCIDENTS = {"ZeroDivisionError", "NameError", "RecursionError", "SystemExit", "KeyboardInterrupt"}


def is_refusal(error: Message, group: str) -> bool:
    """`group` says what was new in the probe. The caller has made sure that nothing was written."""
    types, words = set(error["types"]), error["text"].partition(": ")[2]
    if types & _ACCIDENTS:
        return False
    if types & {"NotImplementedError", "AssertionError"}:
        return True
    if error["is_guard"]:
        return not _DEVICE_FAULT.search(words)
    declines = bool(_DECLINING.search(words))
    if error["is_deliberate"]:
        return declines or bool(types & _CHECKS or ("RuntimeError" in types and _ABOUT_INPUTS.search(words)))
    # Something that the kernel called has raised. That is an answer only to a new kind of call.
    if group in ("dtype", "mixed", "number"):  # code for some types fails on others in any number of ways
        return True
    if group in ("option", "broadcast", "rank", "degenerate"):
        return declines or bool(types & _CHECKS)
    return declines and (group == "plain" or bool(_LIMITS.search(words)))


def is_limit(error: Message, group: str) -> bool:
    """For an example, which promises less than an op: any `raise`, or any error far from its shape."""
    is_far = group in ("rank", "long")
    return (error["is_deliberate"] or is_far) and not _ACCIDENTS.intersection(error["types"])


def is_out_of_memory(error: Message) -> bool:
    return "MemoryError" in error["types"] or "allocate" in error["text"]

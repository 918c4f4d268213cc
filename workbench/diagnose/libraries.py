"""Whether a kernel takes torch tensors or NumPy arrays, when the user has not said."""

import re
from collections.abc import Sequence
from importlib.util import find_spec

from opscope.workbench.diagnose.child import Message
from opscope.workbench.diagnose.report import Request

_TORCH_WORDS = {
    "torch", "triton", "Tensor", "contiguous", "is_contiguous", "data_ptr", "numel", "stride", "dim",
    "storage_offset", "element_size", "is_cuda", "is_floating_point", "detach", "clone", "cpu", "new_empty",
    "new_zeros", "unsqueeze", "permute", "copy_",
}  # fmt: skip
_NUMPY_WORDS = {"numpy", "numba", "ndarray"}
_MISUSE = {
    "numpy": re.compile(r"numpy\.ndarray|'int' object is not callable|keyword argument '(dim|keepdim)'"),
    "torch": re.compile(r"'Tensor' object|\b(not|got|type|class) '?(torch\.)?Tensor\b|'torch\.dtype' object"),
}


def candidates(request: Request, functions: Sequence[Message]) -> list[str]:
    """The likelier first: by what the kernel's code names, then the reference's, then their modules."""
    if request.arrays or request.device != "cpu":
        return [request.arrays or "torch"]
    if not find_spec("torch"):
        return ["numpy"]
    for words in (facts[key] for key in ("uses", "imports") for facts in functions):
        if words & _TORCH_WORDS:
            break
        if words & _NUMPY_WORDS:
            return ["numpy", "torch"]
    return ["torch", "numpy"]


def is_wrong_library(message: str, arrays: str) -> bool:
    """Whether an error is about the type of array that the function was handed."""
    return bool(_MISUSE[arrays].search(message))

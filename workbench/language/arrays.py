"""Reading `.npy` files, which is the only way that a program reaches the disk."""

import os
import warnings
from pathlib import Path
from typing import Any

from opscope.engine.core.dtypes import from_numpy_dtype
from opscope.engine.core.errors import UsageError
from opscope.engine.core.lazy import np


def map_array(path: Path) -> "np.ndarray[Any, Any]":
    """The array in a `.npy` file, mapped read-only, so that nothing is read yet. Never unpickles."""
    if not os.path.isfile(path):
        raise UsageError(f"cannot load {path}: there is no such file")
    try:
        with warnings.catch_warnings(action="ignore"):
            array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise UsageError(f"cannot load {path}: {error.strerror}") from None
    except Exception as error:  # a damaged header fails in many ways inside NumPy
        reason = "holds Python objects" if "Python objects" in str(error) else "is not a whole .npy file"
        raise UsageError(f"cannot load {path}: it {reason}; save a numeric array with numpy.save") from None
    from_numpy_dtype(array.dtype)
    return array


def load_array(path: Path) -> "np.ndarray[Any, Any]":
    """A private copy of the array in a `.npy` file, in the file's dim order and native byte order."""
    array = map_array(path)
    if array.dtype == bool:  # a file may hold any byte, and kernels count on 0 or 1
        return np.array(array.view(np.uint8), dtype=bool, order="K")
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="K")

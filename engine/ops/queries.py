"""Questions about tensors, dtypes and shapes. None of them reads data."""

from opscope.engine.core import dtypes, promotion
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.numbers import as_number
from opscope.engine.core.promotion import Rank
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import check_types, describe_type
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, add_method, add_property


def result_type(tensor: Tensor | Number, other: Tensor | Number) -> DType:
    """The dtype in which arithmetic on two tensors or numbers is done."""
    return promotion.common_dtype(map(_ranked, (tensor, other)))


def _ranked(operand: object) -> tuple[DType, Rank]:
    if isinstance(operand, Tensor):
        return operand.dtype, Rank.TENSOR if operand.ndim else Rank.ZERO_DIM
    if (number := as_number(operand)) is None:
        raise OpError("argument", f"result_type() takes tensors and numbers, not {describe_type(operand)}")
    return dtypes.NUMBER_DTYPES[type(number)], Rank.NUMBER


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype that holds both."""
    check_types(DType, "promote_types() takes two dtypes", type1, type2)
    return promotion.promote_types(type1, type2)


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of one dtype may be written to a tensor of the other."""
    check_types(DType, "can_cast() takes two dtypes", from_, to)
    return promotion.can_cast(from_, to)


FUNCTIONS.update(result_type=result_type, promote_types=promote_types, can_cast=can_cast)
add_method("nelement", METHODS["numel"])
add_method("ndimension", METHODS["dim"])
add_property("itemsize", METHODS["element_size"])
add_property("nbytes", lambda tensor: tensor.meta.numel * tensor.dtype.itemsize)

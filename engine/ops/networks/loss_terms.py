"""Defines a loss from its terms, which are then reduced as the caller asks."""

from collections.abc import Callable
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Sample
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.ops.networks.layers import define_layer, narrowed, wide
from opscope.engine.ops.networks.reductions import reduced, reduction_of, reference_reduced

PAIR = "Tensor self, Tensor target"
WITH_COUNTS = (dtypes.int64, *dtypes.FLOATS)


def taken_reduction(arguments: dict[str, Any]) -> str:
    return reduction_of(
        **{k: arguments.pop(k) for k in ("reduction", "size_average", "reduce") if k in arguments}
    )


def widened(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: wide(x) if isinstance(x, Tensor) else x for name, x in arguments.items()}


def loss(
    name: str, parameters: str, reference: Callable[..., Any], *samples: Sample, **fields: Any
) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Define a loss by its terms. Those and `reference` get the arguments, but for how to reduce."""

    def decorate(terms: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def run(**arguments: Any) -> Tensor:
            reduction = taken_reduction(arguments)
            return narrowed(reduced(terms(**widened(arguments)), reduction), *arguments.values())

        def reduced_reference(**arguments: Any) -> Any:
            reduction = taken_reduction(arguments)
            return reference_reduced(np.asarray(reference(**arguments)), reduction)

        define_layer(
            terms.__doc__ or "",
            f"{name}({parameters}) -> Tensor",
            run,
            reduced_reference,
            *samples,
            composite="derivatives" not in fields,
            roles={"reduction": Role.LOSS_REDUCTION},
            functional_name=name,
            traits=Trait.REDUCES | Trait.LOG_OF_SUM,
            **fields,
        )
        return terms

    return decorate


def unreduced(*args: Any, **options: Any) -> Sample:
    return Sample(*args, reduction="none", **options)

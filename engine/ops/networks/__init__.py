"""The layers of neural networks, as compositions of the engine's other ops and kernels."""

from opscope.engine.ops.networks import (
    adaptive_pooling,
    attention,
    batch_norm,
    class_losses,
    convolution,
    dropout,
    folding,
    group_norm,
    interpolation,
    norms,
    padding,
    pair_losses,
    pooling,
    shuffles,
    weight_norm,
)

__all__ = [
    "adaptive_pooling",
    "attention",
    "batch_norm",
    "class_losses",
    "convolution",
    "dropout",
    "folding",
    "group_norm",
    "interpolation",
    "norms",
    "padding",
    "pair_losses",
    "pooling",
    "shuffles",
    "weight_norm",
]

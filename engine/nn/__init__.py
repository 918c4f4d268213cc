"""`engine.nn.functional`, as in PyTorch. The engine has no modules."""

from opscope.engine.nn import functional

__all__ = ["functional"]

"""The GPU, spelled like `torch.cuda`. The back end is imported on first use."""

from opscope.engine.core.blocks import Block

__all__ = ["empty_cache", "is_available", "stream", "synchronize"]


def is_available() -> bool:
    """Whether the device `cuda` can be used. `opscope doctor` says why not."""
    from opscope.engine.backends import cuda

    return cuda.is_available()


def synchronize() -> None:
    """Wait until the GPU has done all that it was given."""
    from opscope.engine.backends import cuda

    cuda.synchronize()


def stream(handle: int) -> Block:
    """Queue the engine's work on another library's stream, such as `torch.cuda.Stream().cuda_stream`."""
    from opscope.engine.backends import cuda

    return Block(lambda: cuda.stream(handle))


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the driver, for other libraries to allocate."""
    from opscope.engine.backends.cuda.memory import device_memory

    device_memory().release()

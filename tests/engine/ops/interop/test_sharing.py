"""Sharing memory through NumPy and DLPack."""

import gc
import operator
import weakref

import numpy as np
import pytest

from opscope import engine
from opscope.engine.core import dtypes
from tests.support.fake_gpu import needs_extra

IMPORTERS = [engine.from_numpy, engine.from_dlpack]


@pytest.mark.parametrize("take", [*IMPORTERS, engine.as_tensor])
@pytest.mark.parametrize("give", [engine.Tensor.numpy, np.asarray, np.from_dlpack])
def test_memory_is_shared_both_ways(take, give):
    array = np.arange(24.0).reshape(4, 6)[1:, ::2].T
    tensor = take(array)
    assert (tensor.shape, tensor.stride(), tensor.dtype) == ((3, 3), (2, 6), engine.float64)
    tensor[0, 1] = -1
    give(tensor[1:])[0, 0] = -2
    assert (array[0, 1], array[1, 0], tensor[1, 0].item()) == (-1, -2, -2)


@pytest.mark.parametrize("dtype", dtypes.ALL)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_every_dtype_makes_the_round_trip(dtype, shape):
    tensor = engine.tensor(np.ones(shape), dtype=dtype)
    for back in (engine.from_numpy(tensor.numpy()), engine.from_dlpack(tensor)):
        assert (back.dtype, back.shape, back.tolist()) == (dtype, shape, np.ones(shape).tolist())


@pytest.mark.parametrize("take", IMPORTERS)
def test_borrowed_memory_lives_as_long_as_the_tensor(take):
    array = np.ones(3)
    alive, view = weakref.ref(array), take(array)[1:]
    del array
    gc.collect()
    assert alive() is not None and view.tolist() == [1, 1]
    del view
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("take", IMPORTERS)
def test_a_read_only_array_can_be_read_but_never_written(take):
    tensor = take(np.broadcast_to(np.arange(3.0), (1, 3)))
    assert tensor.clone().tolist() == [[0, 1, 2]]
    for write in (tensor.zero_, tensor[0].normal_, lambda: engine.ones(1, 3, out=tensor)):
        with pytest.raises(engine.OpError, match="read-only"):
            write()
    assert not tensor.numpy().flags.writeable and not np.from_dlpack(tensor).flags.writeable


def _misaligned():
    array = np.zeros(13, np.uint8)[1:].view(np.float32)
    array[:] = [0, 1, 2]
    return array


@pytest.mark.parametrize(
    ("array", "problem"),
    [
        (np.arange(2.0, -1, -1)[::-1], "negative strides"),
        (np.arange(3, dtype=np.dtype(np.float32).newbyteorder()), "byte-swapped"),
        (_misaligned(), "misaligned"),
        (np.array([(0, 9), (1, 9), (2, 9)], "f4,u1")["f0"], "split elements"),
    ],
)
def test_what_cannot_be_shared_is_refused_by_name_and_can_be_copied(array, problem):
    with pytest.raises(engine.OpError, match=problem):
        engine.from_numpy(array)
    with pytest.raises(engine.OpError):
        engine.from_dlpack(array)
    assert engine.tensor(array).tolist() == engine.as_tensor(array).tolist() == [0, 1, 2]


@pytest.mark.parametrize("take", IMPORTERS)
@pytest.mark.parametrize("source", [np.ones(2, np.longdouble), np.array(["a"]), [1, 2]])
def test_other_things_are_refused(take, source):
    with pytest.raises(engine.OpError):
        take(source)


def test_arrays_over_one_memory_are_known_to_overlap():
    array = np.arange(5.0)
    with pytest.warns(engine.OverlapWarning):
        engine.from_numpy(array[1:]).copy_(engine.from_numpy(array[:-1]))
    assert array.tolist() == [0, 0, 1, 2, 3]


def test_a_lazy_clone_of_exported_memory_is_a_real_copy():
    tensor = engine.zeros(2)
    array = tensor.numpy()
    lazy = tensor._lazy_clone()
    array[0] = 1
    assert (tensor.tolist(), lazy.tolist()) == ([1, 0], [0, 0])


def test_export_needs_a_detached_cpu_tensor():
    tensors = {"autograd": engine.ones(2, requires_grad=True), "device": engine.ones(2).to("cuda-sim")}
    for kind, tensor in tensors.items():
        for give in (engine.Tensor.numpy, np.asarray, engine.Tensor.__dlpack__):
            with pytest.raises(engine.OpError) as refusal:
                give(tensor)
            assert refusal.value.kind == kind
        assert tensor.numpy(force=True).tolist() == [1, 1]


def test_capsules_are_used_once_and_copies_are_private():
    tensor = engine.ones(2)
    capsule = tensor.__dlpack__()
    assert engine.from_dlpack(capsule).data_ptr() == tensor.data_ptr()
    with pytest.raises(engine.OpError, match="unused capsule"):
        engine.from_dlpack(capsule)
    assert not np.shares_memory(np.from_dlpack(tensor, copy=True), tensor.numpy())


@pytest.mark.parametrize("name", ["bfloat16", "bool", "complex64", "int16"])
def test_dlpack_with_torch(name):
    torch = pytest.importorskip("torch", reason="PyTorch is the other side")
    theirs = torch.zeros(3, 4, dtype=getattr(torch, name))[1:].t()
    ours = engine.from_dlpack(theirs)
    torch.from_dlpack(ours[2])[1] = 1
    assert (ours.dtype.name, ours.stride(), ours.tolist()) == (name, theirs.stride(), theirs.tolist())
    assert theirs[2, 1] == 1


@needs_extra
def test_dlpack_on_a_gpu(fake_gpu):
    tensor = engine.tensor([[1, 2, 3], [4, 5, 6]], dtype=engine.bfloat16, device="cuda")[:, 1:]
    back = engine.from_dlpack(tensor)
    assert tensor.__dlpack_device__() == (2, 0)
    assert (back.device.type, back.data_ptr(), back.tolist()) == ("cuda", tensor.data_ptr(), [[2, 3], [5, 6]])
    assert np.from_dlpack(engine.tensor([7], device="cuda"), device="cpu").tolist() == [7]
    fake_gpu.calls.clear()
    tensor.__dlpack__(stream=99)
    assert "cuStreamWaitEvent" in str(fake_gpu.calls)


@pytest.mark.parametrize(
    "update", [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow]
)
@pytest.mark.parametrize("array", [np.full(4, 2.0), np.array(2.0), np.full(4, 2, np.int8)[::-1]])
def test_an_update_by_an_array_writes_to_the_tensor(update, array):
    x = engine.full((4,), 3.0)
    assert update(x, array) is x and x.tolist() == [update(3.0, 2)] * 4


def test_an_operator_with_an_array_gives_a_tensor():
    x, array = engine.ones(2), np.array([1.0, 2.0])
    assert [(y.dtype, y.tolist()) for y in (x + array, x == array)] == [
        (engine.float64, [2, 3]),
        (engine.bool, [True, False]),
    ]
    with pytest.raises(TypeError):
        array += x


def test_errors_tell_other_libraries_classes_from_ours():
    torch = pytest.importorskip("torch", reason="its Tensor has the name of ours")
    theirs = torch.ones(2)
    for call in (lambda: engine.add(theirs, theirs), lambda: engine.cat([engine.ones(2), theirs])):
        with pytest.raises(engine.OpError, match=r"torch\.Tensor; engine\.from_dlpack"):
            call()
    with pytest.raises(engine.OpError, match=r"not torch\.Tensor"):
        engine.ones(2, requires_grad=True).backward(theirs)
    for call in (lambda: engine.ones(2) + theirs, lambda: theirs * engine.ones(2)):
        with pytest.raises(TypeError, match=r"torch\.Tensor; engine\.from_dlpack"):
            call()
    with pytest.raises(engine.OpError, match=r"not torch\.dtype"):
        engine.ones(2, dtype=torch.float32)


@pytest.mark.parametrize(
    "refused",
    [
        lambda: engine.ones(2, requires_grad=True).__dlpack__(),
        lambda: engine.ones(2, device="meta").__dlpack__(),
        lambda: engine.ones(2, device="meta").__dlpack_device__(),
        lambda: engine.plan_only()(engine.ones)(2).__dlpack__(),
        lambda: engine.from_numpy(np.broadcast_to(1.0, 2)).__dlpack__(),  # read-only needs version 1
        lambda: engine.ones(2).__dlpack__(dl_device=(2, 0), copy=False),
        lambda: engine.ones(2).__dlpack__(dl_device=(8, 0)),
        *(lambda stream=stream: engine.ones(2).__dlpack__(stream=stream) for stream in (-1, 0, 1, 99)),
        lambda: engine.from_dlpack(np.ones(2)[::-1]),
        lambda: engine.from_dlpack(np.array(["a"])),
        lambda: engine.from_dlpack(np.ones(2), device="cuda-sim", copy=False),
    ],
)
def test_a_dlpack_refusal_is_a_buffer_error_too(refused):
    with pytest.raises(BufferError) as refusal:
        refused()
    assert isinstance(refusal.value, engine.OpError)


@pytest.mark.parametrize("wrap", [lambda x: x, np.ndarray.__dlpack__], ids=["array", "capsule"])
@pytest.mark.parametrize(
    ("keywords", "shares"),
    [
        ({"copy": None}, True),
        ({"copy": False, "device": "cpu"}, True),
        ({"copy": True}, False),
        ({"device": "cuda-sim"}, False),
    ],
)
def test_from_dlpack_copies_when_asked_or_moved(wrap, keywords, shares):
    array = np.arange(3.0)
    tensor = engine.from_dlpack(wrap(array), **keywords)
    array[0] = 9
    assert (tensor.tolist(), tensor.device) == ([9 * shares, 1, 2], keywords.get("device", "cpu"))


def test_a_copy_through_dlpack_takes_what_cannot_be_shared():
    assert engine.from_dlpack(np.arange(3.0)[::-1], copy=True).tolist() == [2, 1, 0]
    assert engine.from_dlpack(np.broadcast_to(1.0, 2), copy=True).add_(1).tolist() == [2, 2]


class CudaArray:
    def __init__(self, tensor, **changes):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__ | changes


@needs_extra
@pytest.mark.parametrize("take", [engine.from_dlpack, lambda x: engine.as_tensor(CudaArray(x))])
def test_borrowed_gpu_memory_goes_back_only_after_queued_work(fake_gpu, take):
    theirs = engine.empty(4, device="cuda")
    theirs.storage.owner = owner = type("Owner", (), {"lease": theirs.storage.owner})()
    weakref.finalize(owner, fake_gpu.calls.append, ("freed",))
    ours = take(theirs)
    del theirs, owner
    ours.zero_()
    del ours
    order = [
        name for name, *_ in fake_gpu.calls if name in ("cuLaunchKernel", "cuStreamSynchronize", "freed")
    ]
    assert order == ["cuLaunchKernel", "cuStreamSynchronize", "freed"]


@needs_extra
def test_the_cuda_array_interface(fake_gpu):
    tensor = engine.tensor([[1, 2, 3], [4, 5, 6]], dtype=engine.int16, device="cuda")
    assert tensor[:, 1:].__cuda_array_interface__ == {
        "version": 3, "shape": (2, 2), "typestr": "<i2", "data": (tensor.data_ptr() + 2, False),
        "strides": (6, 2), "stream": 1,
    }  # fmt: skip
    empty = tensor[:0].__cuda_array_interface__
    assert (empty["data"][0], empty["strides"]) == (0, None)
    back = engine.as_tensor(CudaArray(tensor.t(), stream=99))
    assert (back.data_ptr(), back.tolist()) == (tensor.data_ptr(), [[1, 4], [2, 5], [3, 6]])
    assert [call[1] for call in fake_gpu.named("cuEventRecord")] == [99]
    for changes in ({"mask": tensor}, {"strides": (-6, 2)}, {"strides": (3, 2)}, {"typestr": ">i2"}):
        with pytest.raises(BufferError, match="cannot be shared"):
            engine.as_tensor(CudaArray(tensor, **changes))
    fake_gpu.ordinal = 1
    with pytest.raises(BufferError, match="device 1"):
        engine.as_tensor(CudaArray(tensor))
    for stream in (0, -2, "main"):
        with pytest.raises(BufferError, match="stream"):
            tensor.__dlpack__(stream=stream)
    assert not hasattr(engine.ones(1), "__cuda_array_interface__")

"""The driver, the pool, streams, argument packing and the cache of cubins."""

import ctypes
import multiprocessing
import re
import struct

import pytest

from opscope import engine
from opscope.engine.backends import cuda
from opscope.engine.backends.cuda import cublas, driver, gpu, streams, toolchain
from opscope.engine.backends.cuda.memory import block_bytes, device_memory
from opscope.engine.backends.cuda.planning import program_for
from opscope.engine.core.device import CUDA
from opscope.engine.core.errors import OpError
from tests.support.cuda_cases import CASES
from tests.support.fake_gpu import needs_extra


def first_step(name):
    return next(iter(program_for(CASES[name]().job).steps()))


def assert_unavailable(advice):
    assert not cuda.is_available()
    job = CASES["bias"]().job
    for use in (device_memory, cuda.synchronize, lambda: cuda.prepare(job, CUDA)):
        with pytest.raises(OpError, match=advice) as caught:
            use()
        assert caught.value.kind == "device"
        assert cuda.diagnose()["GPU"].removeprefix("not available: ") in str(caught.value)


def test_with_no_gpu_the_error_says_what_to_install():
    if cuda.is_available():
        pytest.skip("this machine has a GPU")
    assert_unavailable("install|nvidia-smi")


def test_with_no_extra(fake_gpu, monkeypatch):
    monkeypatch.setattr(toolchain, "versions", dict)
    assert_unavailable(r"pip install 'opscope\[cuda\]'")
    with pytest.raises(OpError, match="pip install"):
        toolchain.ptx(first_step("bias").kernel, (8, 0))


def test_with_a_driver_but_no_card(fake_gpu):
    fake_gpu.status = fake_gpu.api.CUresult.CUDA_ERROR_NO_DEVICE
    assert_unavailable("CUDA_ERROR_NO_DEVICE")


def test_with_an_old_driver(fake_gpu):
    fake_gpu.version = 11080
    assert_unavailable(r"is for CUDA 11\.8")


def test_with_no_cublas(fake_gpu, monkeypatch):
    monkeypatch.setattr(cublas, "_bindings", lambda: __import__("no_such_package"))
    with pytest.raises(OpError, match=r"cuBLAS did not load.*pip install"):
        CASES["product-float32"]().check(CUDA)


def test_diagnosis_of_a_gpu(fake_gpu):
    assert cuda.is_available() and cuda.diagnose()["GPU"] == "Emulated GPU, sm_90, driver for CUDA 13.0"


def test_a_driver_failure_is_an_op_error(fake_gpu):
    driver.gpu()
    fake_gpu.status = fake_gpu.api.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
    with pytest.raises(OpError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        cuda.synchronize()


def test_block_sizes_waste_little():
    for nbytes in (0, 1, 512, 513, 10_000, 2**20, 2**20 + 1, 3 * 2**30 + 5):
        assert max(nbytes, 1) <= block_bytes(nbytes) <= max(nbytes + 512, nbytes * 9 // 8)


def test_the_pool_reuses_a_block_only_once_it_is_free(fake_gpu):
    first, lease = device_memory().allocate(1000)
    second, _other = device_memory().allocate(1000)
    del lease
    assert second != first == device_memory().allocate(900)[0]
    assert len(fake_gpu.named("cuMemAlloc")) == 2


def test_the_pool_gives_back_idle_blocks_before_it_gives_up(fake_gpu):
    fake_gpu.capacity_bytes = 2**20
    device_memory().allocate(700_000)
    _kept = device_memory().allocate(600_000)
    assert len(fake_gpu.named("cuMemFree")) == 1
    for nbytes in (600_000, 2**70):
        with pytest.raises(OpError, match="cannot allocate") as caught:
            device_memory().allocate(nbytes)
        assert caught.value.kind == "limit"


def test_a_change_of_stream_keeps_the_work_in_order(fake_gpu):
    with cuda.stream(0x5000):
        CASES["bias"]().check(CUDA)
        CASES["product-float32"]().check(CUDA)
        assert streams.dlpack_stream() == 0x5000
    assert {call[8] for call in fake_gpu.named("cuLaunchKernel")} == {0x5000}
    assert {call[-1] for call in fake_gpu.named("cuMemcpyAsync") + fake_gpu.named("set_stream")} == {0x5000}
    assert [call[1] for call in fake_gpu.named("cuEventRecord")] == [0, 0x5000]
    assert [call[0] for call in fake_gpu.named("cuStreamWaitEvent")] == [0x5000, 1]
    assert streams.dlpack_stream() == 1 and not fake_gpu.events


def test_a_stream_must_be_a_handle():
    with pytest.raises(OpError, match="handle"), cuda.stream("main"):
        pass


def test_timing_puts_events_around_the_work(fake_gpu):
    assert cuda.elapsed_seconds(lambda: fake_gpu.calls.append(("work",))) == 0.0025
    order = [name for name, *_ in fake_gpu.calls if re.search("work|Record|Synchronize|Elapsed", name)]
    assert order == ["cuEventRecord", "work", "cuEventRecord", "cuEventSynchronize", "cuEventElapsedTime"]
    assert not fake_gpu.events


@needs_extra
def test_arguments_are_packed_as_the_ptx_declares_them():
    step = first_step("strided")
    declared = re.findall(r"\.param \.(\w+) kernel_param", toolchain.ptx(step.kernel, toolchain.LISTED_FOR))
    arguments = gpu.Arguments(step)
    arguments.fill([2**40, 2**41, 2**42], [1e300])
    pointers = (ctypes.c_void_p * len(declared)).from_address(arguments.address)
    codes = [{"u64": "q", "u32": "I", "f32": "f"}[kind] for kind in declared]
    found = [
        struct.unpack_from(code, ctypes.string_at(at, 8))[0] for code, at in zip(codes, pointers, strict=True)
    ]
    assert found == [2**40, 2**41, 2**42, float("inf"), *(number % 2**32 for number in step.geometry)]


@needs_extra
def test_cubins_are_cached_by_architecture_and_checked(monkeypatch, tmp_path):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path))
    kernel, assembled, assemble = first_step("bias").kernel, [], toolchain.assemble
    monkeypatch.setattr(toolchain, "assemble", lambda *args: assembled.append(args[1]) or assemble(*args))
    code = toolchain.cubin(kernel, (9, 0))
    assert toolchain.cubin(kernel, (9, 0)) == code and assembled == [(9, 0)]
    (entry,) = tmp_path.glob("cuda/*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert toolchain.cubin(kernel, (9, 0)) == code != toolchain.cubin(kernel, (12, 0))
    assert assembled == [(9, 0), (9, 0), (12, 0)]


@pytest.mark.parametrize("before", [[], [7]], ids=["no context", "another GPU's"])
def test_the_threads_context_is_left_as_it_was(fake_gpu, before):
    fake_gpu.contexts.extend(before)
    CASES["bias"]().check(CUDA)
    CASES["product-float32"]().check(CUDA)
    fake_gpu.cublas_status = "EXECUTION_FAILED"
    for failing in (lambda: device_memory().allocate(2**40), lambda: CASES["product-float32"]().check(CUDA)):
        with pytest.raises(OpError):
            failing()
    assert fake_gpu.contexts == before


@pytest.mark.parametrize(("need", "case"), [("module_bytes", "bias"), ("cublas_bytes", "product-float32")])
def test_idle_blocks_make_room_for_code(fake_gpu, need, case):
    setattr(fake_gpu, need, 2**25)
    _, lease = device_memory().allocate(2**25)
    with pytest.raises(OpError, match=r"OUT_OF_MEMORY|memory may be full") as caught:
        CASES[case]().check(CUDA)
    assert caught.value.kind == "limit" and "install" not in str(caught.value)
    del lease
    CASES[case]().check(CUDA)


def test_a_failed_start_of_cublas_gives_its_own_cause(fake_gpu):
    fake_gpu.cublas_status = "ARCH_MISMATCH"
    with pytest.raises(OpError, match=r"create failed with ARCH_MISMATCH$"):
        CASES["product-float32"]().check(CUDA)


def test_the_diagnosis_tries_cublas(fake_gpu, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cublas, "_bindings", lambda: __import__("no_such_package"))
        assert re.match("not available: cuBLAS did not load.*pip install", cuda.diagnose()["cuBLAS"])
    assert cuda.diagnose()["cuBLAS"] == "starts"


@pytest.mark.parametrize("started_by", ["the engine", "another library"])
def test_a_forked_child_is_told_why_it_has_no_gpu(fake_gpu, started_by):
    x = engine.empty(2, device="cuda") if started_by == "the engine" else None

    def child():
        assert not cuda.is_available()
        with pytest.raises(OpError, match=r"forked.*spawn"):
            engine.empty(2, device="cuda") if x is None else x.cpu()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0 and cuda.is_available()

"""Lazy conjugate and negative bits."""

import pickle

import numpy as np
import pytest

from opscope import engine
from opscope.engine.aten.predicting import predict
from opscope.workbench.compare.reference import reference_mode
from opscope.workbench.language import parse, run_program

PROGRAMS = [
    "z.conj()",
    "z.conj().conj()",
    "z.mH[1:].t()",
    "z.conj().imag",
    "z.conj().real",
    "z.conj().imag._neg_view()",
    "z.conj().detach().contiguous()",
    "z.conj().clone()",
    "z.conj().resolve_neg()",
    "z.conj().imag.resolve_neg()",
    "z.H @ z",
    "lib.cat([z, z.conj()])",
    "lib.empty_like(z.conj()).zero_()",
    "z.conj().add_(2j)",
    "z.conj()[0].copy_(z[1])",
    "z.conj().imag.add_(3)",
    "z.mul_(z.conj())",
    "lib.add(z.clone(), 1j, out=z.conj())",
    "z.conj().t_()",
]


def numbers(lib):
    return lib.tensor([[1 + 2j, 3 - 4j, 5j], [6, -7 + 8j, 9 + 1j]], dtype=lib.complex128)


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_bits_writes_and_versions_are_pytorchs(program):
    def outcome(lib):
        z = numbers(lib)
        y = eval(program, {"z": z, "lib": lib})
        return y.tolist(), y.stride(), y.is_conj(), y.is_neg(), z.tolist(), z._version

    assert outcome(engine) == outcome(pytest.importorskip("torch"))


@pytest.mark.parametrize(
    "write", ["y.conj()[0].mul_(z[1])", "y.conj().imag.mul_(z.real)", "y.mH.add_(z.t())"]
)
def test_gradients_pass_through_a_write_to_a_lazy_view(write):
    def gradient(lib):
        z = numbers(lib).requires_grad_()
        y = z * 1j
        earlier = y.conj()
        eval(write, {"y": y, "z": z})
        (earlier * (2 + 1j)).real.sum().backward()
        return z.grad.tolist()

    with reference_mode():
        assert gradient(engine) == gradient(pytest.importorskip("torch"))


def test_a_repeated_call_does_not_take_the_plain_tensors_shortcut():
    z = numbers(engine)
    assert [(x + x)[0, 0].item() for x in (z, z, z.conj(), z)] == [2 + 4j, 2 + 4j, 2 - 4j, 2 + 4j]


def test_other_libraries_get_the_values():
    c, expected = numbers(engine).conj(), np.conj(numbers(engine).numpy())
    for values in (c.numpy(), np.asarray(c), np.from_dlpack(c), pickle.loads(pickle.dumps(c)).tolist()):
        np.testing.assert_array_equal(values, expected)
    assert "1.-2.j" in repr(c)


@pytest.mark.parametrize("view", [engine.view_as_real, lambda c: c.view(engine.float64)])
def test_its_bytes_cannot_be_viewed(view):
    with pytest.raises(engine.OpError, match="lazily conjugated"):
        view(numbers(engine).conj())


def test_atens_copy_of_a_conjugate_is_predicted():
    def prediction(text):
        return predict(run_program(parse(f"z = ones(2, 2, dtype=cfloat); {text}"), plan_only=True).main_call)

    assert [len(prediction(f"{x} + 1").passes) for x in ("z.mT", "z.mH")] == [2, 3]
    assert "lazily conjugated" in prediction("z.mH @ z").unknown

import math
import pickle

import numpy as np
import pytest

from opscope import engine
from opscope.workbench.language import EngineBackend, Interpreter, chain, parse, run_program
from opscope.workbench.report import CaseReport


def value_of(text, **options):
    run = run_program(parse(text), **options)
    assert run.error is None
    return run.value.tolist() if isinstance(run.value, engine.Tensor) else run.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import torch as th; from torch import ones as o; th.zeros(2) + o(2)", [1, 1]),
        ("import torch.nn.functional as G; G.relu(F.relu(torch.nn.functional.relu(-ones(1))))", [0]),
        ("a, (b, *c) = 1, [2, 3, 4]; a, b, c", (1, 2, [3, 4])),
        ("a, b = tensor([[1.0], [2.0]]); b", [2]),
        ("a = b = ones(2); a += 1; b", [2, 2]),
        ("a = [1]; b = a; a += [2]; b", [1]),
        ("x = zeros(3); x[1:] += 2; x[0] = 5", [5, 2, 2]),
        ("y = ones(1) * 3", [3]),
        ("print(ones(*ones(2, 3).shape[::-1], 4).shape)", (3, 2, 4)),
        ("x = tensor([1.0, 7.0]).max(0); x.values.item(), int(x.indices), len(ones(4))", (7, 1, 4)),
        (
            "float('-inf'), torch.inf, math.sqrt(4), max(2, 3), sum(Size([2, 3]))",
            (-math.inf, math.inf, 2, 3, 5),
        ),
        ("ones(1, dtype=torch.float).dtype, ones(1, dtype=float).dtype", (engine.float32, engine.float64)),
        ("torch.long == int64, ones(1).device == torch.device('cpu'), ones(1).grad is None", (True,) * 3),
        (
            "finfo(float8_e4m3fn).tiny, finfo(float8_e5m2).eps, finfo(float8_e8m0fnu).min",
            (2**-6, 0.25, 2**-127),
        ),
        ("finfo(half).max, finfo(bfloat16).eps, iinfo(int8).min", (65504, 2**-7, -128)),
        ("torch.Tensor([1, 2]).dtype, LongTensor(2, 3).shape", (engine.float32, (2, 3))),
        ("torch.ops.aten.add.Tensor(ones(1), ones(1))", [2]),
        ("x = ones(1); x.requires_grad = True; (x * 3).sum().backward(); x.grad", [3]),
        (
            "x = ones(1, requires_grad=True)\nwith no_grad():\n  y = -x\ny.requires_grad, (-x).requires_grad",
            (False, True),
        ),
        ("sum = 3; sum + 1", 4),
        ("round(2.567, 2), round(5, -10**12), all([1, 0]), any([1, 0])", (2.57, 0, False, True)),
        ("x = ones(2, 3); torch.numel(x), x.nelement(), x.nbytes, is_tensor(x)", (6, 6, 24, True)),
        ("x = ones(1); x.type(LongTensor).dtype, x.type(torch.half).dtype", (engine.int64, engine.float16)),
        ("torch.Tensor.add(torch.relu_(-ones(1)), 2)", [2]),
        ("aten.sum.dim_IntList(torch.ops.aten.view.default(ones(6), [2, 3]), [1])", [3, 3]),
        ("torch.split(arange(3), split_size_or_sections=2)[1]", [2]),
        ("w = nn.Parameter(ones(1) * 2); (w * w).backward(); w.grad", [4]),
        ("from torch.autograd import Variable; Variable(ones(1)).requires_grad", False),
        ("torch.nn.Parameter(ones(1), requires_grad=False).requires_grad", False),
        ("set_printoptions(precision=3); torch.cuda.manual_seed_all(1); zeros(1, layout=torch.strided)", [0]),
    ],
)
def test_programs_mean_what_they_do_in_python(text, expected):
    assert value_of(text) == expected


@pytest.mark.parametrize(
    ("text", "kind", "at", "words"),
    [
        ("weight = 1; wieght + 1", "syntax", "wieght", "did you mean `weight`"),
        ("a = 1; del a; a", "syntax", "a", "not defined"),
        ("torch.addcmull(1)", "unsupported", "addcmull", "did you mean `addcmul`"),
        ("ones(2).t", "syntax", "t", "call it"),
        ("1 + (ones(2) + ones(3))", "shape", "ones(2) + ones(3)", r"ones(3)"),
        ("ones(2) + None", "argument", "ones(2) + None", "NoneType"),
        ("ones(2).stride(0, 1)", "argument", "ones(2).stride(0, 1)", "argument"),
        ("x = ones(2); x.shape = 3", "argument", "x.shape", "cannot be assigned"),
        ("a, b = 1, 2, 3", "syntax", "a, b = 1, 2, 3", "cannot unpack"),
        ("ones(1 // 0)", "syntax", "1 // 0", "by zero"),
        ("torch.no_grad()", "syntax", "torch.no_grad()", "with"),
        ("9 ** 9 ** 9", "limit", "9 ** 9 ** 9", "bits"),
        ("1 << 10 ** 10", "limit", "1 << 10 ** 10", "bits"),
        ("[0] * 10 ** 10", "limit", "[0] * 10 ** 10", "items"),
        ("[[0] * 10000] * 10000", "limit", "[[0] * 10000] * 10000", "items"),
        ("range(10 ** 10)", "limit", "range(10 ** 10)", "items"),
        ("[0] * tensor(10 ** 10)", "argument", "[0] * tensor(10 ** 10)", "no operand"),
        ("'%9999999999d' % 1", "syntax", "'%9999999999d' % 1", "formatting"),
        ("a = [0] * 99999" + "; a = [a, a]" * 60, "limit", "[a, a]", "items"),
        ("a = 1" + "; a = [a]" * 300, "limit", "[a]", "nested"),
        ("a = 3" + "; a = a * a" * 60, "limit", "a * a", "bits"),
        ("ones(10 ** 13)", "limit", "ones(10 ** 13)", "allocate"),
        ("['a' * 10000] * 10000", "limit", "['a' * 10000] * 10000", "items"),
        ("[2**4000] * 10**6", "limit", "[2**4000] * 10**6", "items"),
        ("[ones(1)] * 10**6", "limit", "[ones(1)] * 10**6", "items"),
        ("x = ones(1).expand(10**6, *[1] * 60); x.tolist()", "limit", "x.tolist()", "items"),
        ("x = ones(1).expand(10**15); x.sum()", "limit", "x.sum()", "elements"),
        ("x = ones(1).expand(10**15); x.fill_(2)", "limit", "x.fill_(2)", "elements"),
        ("x = ones(1).expand(1000, 10**12); x @ x.t()", "limit", "x @ x.t()", "multiply-adds"),
        ("ones(1).retain_grad()", "unsupported", "retain_grad", "autograd.grad"),
        ("torch.cdist", "unsupported", "cdist", "PyTorch has it, and `opscope trace`"),
        ("cdist(ones(1))", "unsupported", "cdist", "PyTorch has it"),
        ("ones(1).cholesky()", "unsupported", "cholesky", "PyTorch has it"),
        ("F.grid_sample", "unsupported", "grid_sample", "PyTorch has it"),
        ("torch.linalg.svd", "unsupported", "svd", "PyTorch has it"),
        ("aten._fft_r2c", "unsupported", "_fft_r2c", "PyTorch has it"),
        ("torch.gathr", "unsupported", "gathr", "did you mean `gather`"),
        ("kron1 = 1; kron", "syntax", "kron", "did you mean `kron1`"),
        ("torch.numel(3)", "argument", "torch.numel(3)", "takes a tensor"),
        ("ones([1] * 65)", "limit", "ones([1] * 65)", "dims"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_have_a_kind_and_a_place(text, kind, at, words):
    error = run_program(parse(text)).error
    assert (error.kind, error.span.text) == (kind, at)
    assert words in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "eval('1')", "open('x')", "getattr(ones(1), 'storage')", "__import__('os')", "ones(1).storage",
        "ones(1).numpy()", "ones(1).data_ptr()", "ones(1).meta", "float32.numpy", "'{0}'.format(1)",
        "torch.save(ones(1), 'x')", "np.load('x')", "engine.register", "torch.ops.os.system", "ones.name",
        "x = ones(1); x.offset = 99", "float32.itemsize = 1", "from torch import from_dlpack as f; f.name",
    ],
)  # fmt: skip
def test_nothing_outside_the_op_set_is_reachable(text):
    assert run_program(parse(text)).error.kind in ("syntax", "unsupported")


def test_the_default_layout_reaches_no_backend():
    ((call, _),) = Interpreter(EngineBackend()).record(parse("empty(1, layout=torch.strided)"))
    assert call.kwargs == {}


def test_runs_repeat_and_follow_the_seed():
    assert value_of("randn(3)") == value_of("randn(3)") != value_of("randn(3)", seed=1)
    assert value_of("manual_seed(1); randn(3)") == value_of("randn(3)", seed=1)


def test_load_keeps_values_and_order_relative_to_the_program(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)))
    program = parse("x = load('x.npy'); x += 1", folder=tmp_path)
    for _ in range(2):
        loaded = run_program(program).value
        assert (loaded.tolist(), loaded.stride()) == ([[1, 2, 3], [4, 5, 6]], (1, 2))
    assert run_program(program, "cuda", plan_only=True).value.stride() == (1, 2)


def test_load_makes_any_nonzero_byte_true(tmp_path):
    np.save(tmp_path / "mask.npy", np.frombuffer(b"\2\0", bool))
    assert run_program(parse("load('mask.npy').view(uint8)", folder=tmp_path)).value.tolist() == [1, 0]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def test_load_refuses_pickles_and_damaged_files(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([Trap()], dtype=object))
    np.save(tmp_path / "text.npy", np.array(["a"]))
    np.save(tmp_path / "whole.npy", np.ones(100))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(Trap()))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "whole.npy").read_bytes()[:-8])
    words = {"objects": "Python objects", "text": "dtype", "pickle": "not a whole", "cut": "not a whole"}
    for name, expected in (words | {"gone": "no such file"}).items():
        assert expected in str(run_program(parse(f"load('{name}.npy')", folder=tmp_path)).error)


def test_the_trace_names_operands_as_the_program_does():
    run = run_program(parse("w = ones(2, 3); w.mul_(2).add(torch.ones(3)).t()"), plan_only=True)
    call = run.main_call
    assert [operand.label for operand in call.main_step.plan.inputs] == ["w", "ones(3)"]
    assert call.position.text == "w.mul_(2).add(torch.ones(3))"


@pytest.mark.parametrize(
    "text",
    [
        "a = ones(2, 3); b = a + 1; b",
        "a = ones(2, 3); b = a + a; b.t()",
        "a = ones(2); b = a + ones(3); b * 2",
        "o = ones(5); add(ones(2), 1, out=o); o * 2",
        "a = ones(2); a + ones(3)",
    ],
)
def test_a_brief_run_reports_the_same(text):
    full, brief = (CaseReport.of(run_program(parse(text), brief=flag)).to_json() for flag in (False, True))
    assert brief == full


def test_a_hook_sees_calls_and_can_stand_in():
    seen = []

    def hook(call):
        seen.append((call.kind, call.op and call.op.name, call.span.text))
        return engine.full((2,), 5.0) if call.name == "randn" else call.run()

    assert Interpreter(EngineBackend(), hook).run(parse("x = randn(2); x += 1; x[0]")).item() == 6
    assert seen == [
        ("function", "randn", "randn(2)"),
        ("operator", "add", "x += 1"),
        ("operator", None, "x[0]"),
    ]


def test_a_chain_repeats_the_last_statement_on_fresh_results():
    program, interpreter = (
        parse("a = ones(2); cat([a * 2, a]).max(0).values + 1"),
        Interpreter(EngineBackend()),
    )
    interpreter.run(program.head)
    again = chain(interpreter.record(program.last))
    interpreter.variables["a"].fill_(10)
    assert again().item() == 21


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_usual_choice_of_device_follows_the_device_option(device):
    text = 'd = torch.device("cuda" if torch.cuda.is_available() else "cpu"); ones(1, device=d).device'
    assert value_of(text, device=device, plan_only=True) == device


def test_a_tensor_cannot_choose_a_branch():
    assert "where()" in str(run_program(parse("1 if ones(1) > 0 else 2")).error)

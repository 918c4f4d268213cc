"""The CPU standing in for a device. It changes PyTorch for good, so all snippets share one child."""

import json

import pytest

from tests.support.command_line import opscope

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")
pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="this machine has such a device")

# Each is true on a machine that has the device.
SNIPPETS = [
    "torch.zeros(2, device='cuda:0').device == torch.device('cuda:0')",
    "torch.tensor([1], device='mps').neg().device.type == 'mps'",
    "torch.ones(2).to('xpu', torch.half).dtype == torch.half",
    "torch.ones(2).to(0).is_cuda and not torch.ones(2).is_cuda",
    "x = torch.zeros(2); x.cuda().add_(1); x.to(device='mps').add_(1); not x.any()",
    "x = torch.zeros(2).cuda(); x.cpu().add_(1); x.to('cpu').add_(1); not x.any()",
    "x = torch.zeros(2); torch.as_tensor(x, device='cuda').add_(1); not x.any()",
    "x = torch.zeros(2).cuda(); x.cuda() is x and x.to(x.device) is x and x.to('cuda').float() is x",
    "x = torch.zeros(2); x.copy_(torch.ones(2).cuda()); x.is_cpu and x.cpu() is x",
    "torch.ones(2).to(torch.ones(2, device='cuda').half()).is_cuda",
    "w = torch.ones(2, device='cuda', requires_grad=True); w.cuda().sum().backward(); w.grad.is_cuda",
    "m = torch.nn.Linear(2, 2).cuda(); m.weight.is_cuda and m(torch.ones(2).cuda()).is_cuda",
    "torch.nn.Linear(2, 2, device='mps').to('cpu').weight.is_cpu",
    "torch.ones(2, pin_memory=True).pin_memory().cuda(non_blocking=True).is_cuda",
    "torch.cuda.FloatTensor([1]).type(torch.cuda.LongTensor).type('torch.cuda.IntTensor').is_cuda",
    "g = torch.Generator(device='cuda').manual_seed(1); torch.rand(1, generator=g, device='cuda') < 1",
    "isinstance(torch.Generator(), torch.Generator)",
    "torch.cuda.synchronize(); torch.mps.synchronize(); torch.xpu.synchronize(); True",
    "a, b = (torch.cuda.Event(True) for _ in 'ab'); a.record(); b.record(); a.elapsed_time(b) > 0",
    "torch.cuda.set_device(0)\nwith torch.cuda.stream(torch.cuda.Stream()), torch.cuda.device(0): pass\nTrue",
    "with torch.device('cuda'): x = torch.ones(2)\nx.is_cuda",
    "torch.set_default_device('cuda'); x = torch.rand(2); torch.set_default_device(None); x.is_cuda",
    "with torch.autocast('cuda'): x = torch.eye(2).cuda() @ torch.eye(2).cuda()\nx.dtype == torch.half",
    "f = io.BytesIO(); torch.save(torch.ones(1), f); f.seek(0); torch.load(f, map_location='cuda').is_cuda",
    "with ThreadPoolExecutor() as pool: x = pool.submit(torch.ones, 2, device='cuda').result()\nx.is_cuda",
]
SCRIPT = """
import ast, io, json, sys, torch
from concurrent.futures import ThreadPoolExecutor
with torch.no_grad():
    torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval()(torch.ones(1, 2, 4))
outcomes = {"is_available": torch.cuda.is_available()}
for snippet in json.loads(sys.argv[2]):
    *statements, last = ast.parse(snippet).body
    try:
        exec(compile(ast.Module(statements, []), __file__, "exec"))
        outcomes[snippet] = bool(eval(compile(ast.Expression(last.value), __file__, "eval")))
    except Exception as error:
        outcomes[snippet] = repr(error)
json.dump(outcomes, open(sys.argv[1], "w"))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    (folder / "script.py").write_text(SCRIPT)
    done = opscope(
        "trace", "-o", folder / "run.trace", folder / "script.py", folder / "out", json.dumps(SNIPPETS)
    )
    return (
        done,
        json.loads((folder / "out").read_text()),
        opscope("explain", folder / "run.trace", "--json").json,
    )


def test_each_snippet_behaves_as_on_the_device(run):
    assert run[1] == dict.fromkeys(SNIPPETS, True) | {"is_available": False}


def test_the_report_says_what_stood_in(run):
    assert "asks for `cuda` and `mps` and `xpu`, which this machine lacks" in run[0].out
    assert run[2]["stand_ins"] == ["cuda", "mps", "xpu"]


def test_a_model_that_asks_for_none_keeps_its_fast_path(run):
    assert "_transformer_encoder_layer_fwd" in {call["op"] for call in run[2]["calls"]}

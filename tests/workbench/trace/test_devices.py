"""The CPU standing in for a device. It changes PyTorch for good, so all snippets share one child."""

import json

import pytest

from tests.support.command_line import opscope

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")
pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="this machine has such a device")

# Each is true on a machine that has the device.
SNIPPETS = [
    "torch.cuda.empty_cache(); torch.cuda.memory_allocated(); not torch.cuda.is_available()",
    "type(pickle.loads(pickle.dumps(torch.Generator()))) is torch._C.Generator",
    "torch.nn.Sequential(NamesDevice())(torch.ones(1)).device.type == 'cuda'",
    "torch.cuda.is_available() and torch.cuda.device_count() == 1 and not torch.xpu.is_available()",
    "insist()",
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
    "with torch.autocast('cuda'), torch.autocast('cuda', enabled=False): x = torch.eye(2).mm(torch.eye(2))\n"
    "x.dtype == torch.float32",
    "with torch.autocast('cuda'): inside = torch.is_autocast_enabled()\ninside > torch.is_autocast_enabled()",
    "x = torch.ones(1, requires_grad=True); x.register_hook(lambda g: g + torch.ones(1, device='cuda'))\n"
    "x.sum().backward(); x.grad == 2",
    "with torch.cuda.nvtx.range('a'), torch.random.fork_rng([0]): pass\nTrue",
    "from torch.nn.attention import *; x = torch.ones(1, 1, 2, 2).cuda()\n"
    "with sdpa_kernel(SDPBackend.CUDNN_ATTENTION): y = F.scaled_dot_product_attention(x, x, x)\ny.is_cuda",
    "import torch.distributed as d; d.init_process_group('nccl', store=d.HashStore(), rank=0, world_size=1)\n"
    "torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda(), [0])(torch.ones(1)).is_cuda",
    "f = io.BytesIO(); torch.save(torch.ones(1), f); f.seek(0); torch.load(f, map_location='cuda').is_cuda",
    "with ThreadPoolExecutor() as pool: x = pool.submit(torch.ones, 2, device='cuda').result()\nx.is_cuda",
]
SCRIPT = """
import ast, io, json, os, pickle, sys, torch, torch.nn.functional as F
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
from concurrent.futures import ThreadPoolExecutor
with torch.no_grad():
    torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval()(torch.ones(1, 2, 4))
class NamesDevice(torch.nn.Module):
    def forward(self, x):
        return torch.ones(1, device="cuda")
outcomes = {"is_available": torch.backends.mps.is_available()}
def insist():
    if not torch.xpu.is_available():
        sys.exit("this needs a GPU")
    return True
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
    assert "asks for `cuda` and `xpu` and `mps`, which this machine lacks" in run[0].out
    assert run[2]["stand_ins"] == ["cuda", "xpu", "mps"]


def test_a_model_that_asks_for_none_keeps_its_fast_path(run):
    assert "_transformer_encoder_layer_fwd" in {call["op"] for call in run[2]["calls"]}

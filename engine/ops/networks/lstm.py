"""One layer of an LSTM, in one direction: the fused op that `nn.LSTM` runs on the CPU.

The gates are in PyTorch's order: input, forget, cell, output. Time is dim 0, whatever `batch_first` says.
"""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.traits import Role
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks.layers import check_operand, layer, stored, wide

_LSTM = 2  # the `mode`
_INPUT, _OUTPUT, _STATE = Like("3 m 4", None, -1, 1), Like("3 m 2", None, -1, 1), Like("m 2", None, -1, 1)
_WEIGHTS = tuple(Like(dims, None, -1, 1) for dims in ("8 4", "8 2", "8", "8"))
_FIELDS: dict[str, Any] = {
    "tolerance_ulp": 32,
    "roles": {"workspace": Role.SCRATCH},
    "reduction_length": lambda shapes, dim, numel: (
        shapes[0][0] * (shapes[0][1] + shapes[0][2] + shapes[2][0])
    ),
}


def _check(input: Tensor, hidden_size: int, mode: int, **states: Tensor | None) -> None:
    if mode != _LSTM:
        raise OpError("argument", f"mode must be {_LSTM}, for an LSTM, not {mode}")
    if input.ndim != 3 or not len(input):
        raise OpError("shape", f"`input` needs steps, a batch and features, not the shape {input.shape}")
    for name, state in states.items():
        check_operand(state, name, (input.shape[1], hidden_size))


def _projected(input: Tensor, weights: tuple[Tensor, ...], hidden_size: int, has_biases: bool) -> Tensor:
    """What the input and the biases add to the gates, at every step."""
    shapes = [(4 * hidden_size, *rest) for rest in (input.shape[2:], (hidden_size,), (), ())]
    for k in range(4 if has_biases else 2):
        check_operand(weights[k], f"weight{k}", shapes[k], input.dtype)
    return ops.linear(wide(input), wide(weights[0]), wide(weights[2]) + weights[3] if has_biases else None)


def _activated(gates: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    admit, keep, news, show = gates.unflatten(-1, (4, gates.shape[-1] // 4)).unbind(-2)
    return admit.sigmoid(), keep.sigmoid(), news.tanh(), show.sigmoid()


def _order(input: Any, reverse: bool) -> range:
    return range(len(input))[:: -1 if reverse else 1]


def _reference_gates(x: Any, hidden: Any, weights: tuple[Any, ...], has_biases: bool) -> list[Any]:
    sums = np.split(x @ weights[0].T + hidden @ weights[1].T + sum(weights[2:] if has_biases else ()), 4, -1)
    return [np.tanh(gate) if k == 2 else 1 / (1 + np.exp(-gate)) for k, gate in enumerate(sums)]


def _reference(input: Any, hx_: Any, cx_: Any, reverse: bool, has_biases: bool, **rest: Any) -> Any:
    weights, output = tuple(rest[f"weight{k}"] for k in range(4)), np.empty((len(input), *hx_.shape))
    for t in _order(input, reverse):
        i, f, g, o = _reference_gates(input[t], hx_, weights, has_biases)
        cx_ = f * cx_ + i * g
        hx_ = output[t] = o * np.tanh(cx_)
    return output, hx_, cx_, np.empty(0, np.uint8)


@layer(
    "mkldnn_rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor weight3,"
    " Tensor hx_, Tensor cx_, bool reverse, int[] batch_sizes, int mode, int hidden_size, int num_layers,"
    " bool has_biases, bool bidirectional, bool batch_first, bool train)"
    " -> (Tensor output, Tensor hy, Tensor cy, Tensor workspace)",
    reference=_reference,
    samples=tuple(
        Sample(_INPUT, *_WEIGHTS, _STATE, _STATE, reverse, (), _LSTM, 2, 1, not reverse, False, False, True)
        for reverse in (False, True)
    ),
    composite=True,
    **_FIELDS,
)
def lstm_layer(
    input: Tensor, hx_: Tensor, cx_: Tensor, reverse: bool, hidden_size: int, has_biases: bool, **rest: Any
) -> tuple[Tensor, ...]:
    """An LSTM layer's hidden state at every step, its last hidden and cell states, and an empty workspace."""
    _check(input, hidden_size, rest["mode"], hx_=hx_, cx_=cx_)
    weights = tuple(rest[f"weight{k}"] for k in range(4))
    projected, recurrent = _projected(input, weights, hidden_size, has_biases), wide(weights[1]).t()
    hidden, cell, outputs = wide(hx_), wide(cx_), {}
    for t in _order(input, reverse):
        admit, keep, news, show = _activated(projected[t].addmm(hidden, recurrent))
        cell = (keep * cell).addcmul(admit, news)
        hidden = outputs[t] = show * cell.tanh()
    output = ops.stack([outputs[t] for t in range(len(input))])
    return (
        stored(output, input),
        stored(hidden, hx_),
        stored(cell, cx_),
        input.new_empty(0, dtype=dtypes.uint8),
    )


def _backward_reference(input: Any, output: Any, reverse: bool, has_biases: bool, **rest: Any) -> Any:
    weights, hidden, cell = tuple(rest[f"weight{k + 1}"] for k in range(4)), rest["hx_"], rest["cx_tmp"]
    grad, of_hidden, of_cell = (
        0 if (x := rest[f"grad_{name}"]) is None else x for name in ("output", "hy", "cy")
    )
    tape, of_input, totals = [], np.empty(input.shape), [0, 0, 0]
    for t in _order(input, reverse):
        i, f, g, o = _reference_gates(input[t], hidden, weights, has_biases)
        tape.append((t, hidden, cell, i, f, g, o))
        hidden, cell = output[t], f * cell + i * g
    for t, hidden, cell, i, f, g, o in reversed(tape):
        of_hidden, shown = of_hidden + np.broadcast_to(grad, output.shape)[t], np.tanh(f * cell + i * g)
        of_cell = of_cell + of_hidden * o * (1 - shown**2)
        of_gates = np.hstack([
            of_cell * g * i * (1 - i), of_cell * cell * f * (1 - f),
            of_cell * i * (1 - g**2), of_hidden * shown * o * (1 - o),
        ])  # fmt: skip
        terms = of_gates.T @ input[t], of_gates.T @ hidden, of_gates.sum(0)
        totals = [total + term for total, term in zip(totals, terms, strict=True)]
        of_input[t], of_hidden, of_cell = of_gates @ weights[0], of_gates @ weights[1], of_cell * f
    return of_input, *totals, totals[2], of_hidden, of_cell


@layer(
    "mkldnn_rnn_layer_backward(Tensor input, Tensor weight1, Tensor weight2, Tensor weight3, Tensor weight4,"
    " Tensor hx_, Tensor cx_tmp, Tensor output, Tensor hy_, Tensor cy_, Tensor? grad_output, Tensor? grad_hy,"
    " Tensor? grad_cy, bool reverse, int mode, int hidden_size, int num_layers, bool has_biases, bool train,"
    " bool bidirectional, int[] batch_sizes, bool batch_first, Tensor workspace)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    reference=_backward_reference,
    samples=tuple(
        Sample(
            *(_INPUT, *_WEIGHTS, _STATE, _STATE, _OUTPUT, _STATE, _STATE, *grads),
            *(reverse, _LSTM, 2, 1, not reverse, True, False, (), False, Like("1", dtypes.uint8, 0, 1)),
        )
        for reverse, grads in ((False, (_OUTPUT, None, None)), (True, (None, _STATE, _STATE)))
    ),
    **_FIELDS,
)
def lstm_layer_backward(
    input: Tensor,
    hx_: Tensor,
    cx_tmp: Tensor,
    output: Tensor,
    grad_output: Tensor | None,
    grad_hy: Tensor | None,
    grad_cy: Tensor | None,
    reverse: bool,
    hidden_size: int,
    has_biases: bool,
    **rest: Any,
) -> tuple[Tensor, ...]:
    """The gradients of mkldnn_rnn_layer's input, four weights and two states. Halves give float32.

    The gates are found again from `output`, since only oneDNN can read its workspace.
    """
    _check(input, hidden_size, rest["mode"], hx_=hx_, cx_tmp=cx_tmp, grad_hy=grad_hy, grad_cy=grad_cy)
    for name, tensor in (("output", output), ("grad_output", grad_output)):
        check_operand(tensor, name, (len(input), *hx_.shape))
    weights, order = tuple(rest[f"weight{k + 1}"] for k in range(4)), _order(input, reverse)
    projected, recurrent = _projected(input, weights, hidden_size, has_biases), wide(weights[1])
    before = wide(ops.cat([output[1:], hx_[None]] if reverse else [hx_[None], output[:-1]]))
    admit, keep, news, show = _activated(projected + before @ recurrent.t())
    cells = [wide(cx_tmp)]
    for t in order:
        cells.append((keep[t] * cells[-1]).addcmul_(admit[t], news[t]))
    of_hidden, of_cell = (
        projected.new_zeros(hx_.shape) if x is None else wide(x) for x in (grad_hy, grad_cy)
    )
    of_gates = projected.new_empty(projected.shape)
    for t in reversed(order):
        shown = cells.pop().tanh()
        of_hidden = of_hidden if grad_output is None else of_hidden + grad_output[t]
        of_cell = of_cell + ops.tanh_backward(of_hidden * show[t], shown)
        parts = [
            ops.sigmoid_backward(of_cell * news[t], admit[t]),
            ops.sigmoid_backward(of_cell * cells[-1], keep[t]),
            ops.tanh_backward(of_cell * admit[t], news[t]),
            ops.sigmoid_backward(of_hidden * shown, show[t]),
        ]
        of_hidden, of_cell = ops.cat(parts, 1, out=of_gates[t]) @ recurrent, of_cell * keep[t]
    rows = of_gates.flatten(0, 1)
    of_weights, of_bias = (rows.t() @ wide(x).flatten(0, 1) for x in (input, before)), rows.sum(0)
    return of_gates @ wide(weights[0]), *of_weights, of_bias, of_bias.clone(), of_hidden, of_cell.contiguous()

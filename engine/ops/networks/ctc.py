"""Connectionist temporal classification: minus the log of the chance that a path spells the target.

A path runs through states, which are the target's labels with a blank before, between and after them. At each
step it stays, moves on, or skips a blank between two different labels.
"""

from math import inf, nan
from typing import Any, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.sizes import measured
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.ops.elementwise import is_readable, ops
from opscope.engine.ops.networks.layers import check_operand, layer
from opscope.engine.ops.networks.reductions import reduced, reduction_of, reference_reduced

Lengths = Tensor | tuple[int, ...]

_SCORES, _TARGETS = Like("5 2 4", None, -3, -0.5), Like("2 3", dtypes.int64, 1, 3)
_OPERANDS = (
    (_SCORES, _TARGETS, (5, 4), (3, 2)),
    (_SCORES, _TARGETS._replace(dims="2"), (3, 5), (0, 2)),
    (_SCORES, _TARGETS, Like("2", dtypes.int64, 4, 5), Like("2", dtypes.int64, 1, 2)),
)
_TRAITS = Trait.REDUCES | Trait.LOG_OF_SUM | Trait.SIZED_BY_DATA
_FIELDS: dict[str, Any] = {
    "dtypes": (dtypes.float32, dtypes.float64),
    "reduction_length": lambda shapes, dim, numel: max(shape[0] for shape in shapes if shape),
}


def _schemas(name: str, before: str, after: str) -> list[str]:
    operands = f"{before}Tensor log_probs, Tensor targets"
    return [
        f"{name}{overload}({operands}, {kind} input_lengths, {kind} target_lengths, {after}"
        for overload, kind in (("", "int[]"), (".Tensor", "Tensor"))
    ]


def _as_tensor(lengths: Lengths, like: Tensor) -> Tensor:
    if not isinstance(lengths, Tensor):
        return ops.tensor(lengths, dtype=dtypes.int64, device=like.device)
    if not lengths.dtype.is_integer:
        raise OpError("dtype", f"lengths must be integers, not {lengths.dtype}")
    return lengths.flatten().long()


def _column(lengths: Lengths, name: str, log_probs: Tensor, most: int) -> Tensor:
    column = _as_tensor(lengths, log_probs)
    check_operand(column, name, log_probs.shape[1:2])
    if is_readable(column) and not 0 <= column.amin().item() <= column.amax().item() <= most:
        raise OpError("argument", f"`{name}` must each be from 0 to {most}")
    return column[:, None]


class _Lattice(NamedTuple):
    steps: Tensor  # of each sequence, as a column
    last: Tensor  # each sequence's last state, as a column
    labels: Tensor  # by step, sequence and state
    scores: Tensor  # of those labels; -inf past the last state
    skips: Tensor  # 0 for a state that a skip may reach, and otherwise -inf


def _lattice(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int
) -> _Lattice:
    if log_probs.ndim != 3 or not log_probs.numel():
        raise OpError(
            "shape", f"`log_probs` needs steps, a batch and classes, not the shape {log_probs.shape}"
        )
    steps, batch, classes = log_probs.shape
    if not 0 <= blank < classes:
        raise OpError("argument", f"blank must be one of the {classes} classes, not {blank}")
    shape = targets.shape if targets.ndim == 1 else (batch, targets.size(-1) if targets.ndim else 1)
    check_operand(targets, "targets", shape, dtypes.int64, dtypes.int32)
    counts = _column(target_lengths, "target_lengths", log_probs, shape[-1])
    if isinstance(target_lengths, Tensor):
        longest = measured(counts.amax(), "the longest target's length", shape[-1])
    else:
        longest = max(target_lengths)
    states = ops.arange(2 * longest + 1, device=log_probs.device)
    is_padding = states[:longest] >= counts
    if targets.ndim == 1:
        if is_readable(counts) and (total := counts.sum().item()) != len(targets):
            raise OpError(
                "shape", f"`targets` has {len(targets)} labels, but their lengths add up to {total}"
            )
        targets = targets[(counts.cumsum(0) - counts + states[:longest]).masked_fill_(is_padding, 0)]
    labels = states.new_full((batch, len(states)), blank)
    labels[:, 1::2] = targets[:, :longest].masked_fill(is_padding, blank)
    skips = log_probs.new_full((batch, len(states) + 2), -inf)
    skips[:, 2:-2].masked_fill_(labels[:, 2:] != labels[:, :-2], 0)
    labels = labels.expand(steps, -1, -1)
    scores = log_probs.gather(2, labels).masked_fill_(states > 2 * counts, -inf)
    return _Lattice(
        _column(input_lengths, "input_lengths", log_probs, steps), 2 * counts, labels, scores, skips
    )


def _reference_sequences(targets: Any, input_lengths: Any, target_lengths: Any, blank: int, **_: Any) -> Any:
    """For each: its steps, its states' labels, and the log of whether a state leads to another."""
    counts = np.ravel(target_lengths)
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(counts)[:-1])
    for steps, row, count in zip(np.ravel(input_lengths), rows, counts, strict=True):
        labels = np.append(np.stack([np.full(count, blank), row[:count]], 1), blank)
        ahead = np.arange(len(labels)) - np.arange(len(labels))[:, None]
        leads = (ahead == 0) | (ahead == 1) | ((ahead == 2) & (labels != labels[:, None]))
        yield steps, labels, np.where(leads, 0, -inf)


def _reference_walk(scores: Any, leads: Any) -> Any:
    """From the first state, before the first step."""
    chances = [np.where(np.arange(len(leads)), -inf, 0)]
    for row in scores:
        chances.append(np.logaddexp.reduce(chances[-1][:, None] + leads) + row)
    return np.array(chances)


def _reference(log_probs: Any, **arguments: Any) -> Any:
    steps, batch, _ = log_probs.shape
    losses, alpha = (
        np.empty(batch),
        np.full((batch, steps, 2 * np.max(arguments["target_lengths"]) + 1), -inf),
    )
    for b, (length, labels, leads) in enumerate(_reference_sequences(**arguments)):
        chances = _reference_walk(log_probs[:, b, labels], leads)
        losses[b], alpha[b, :, : len(labels)] = -np.logaddexp.reduce(chances[length, -2:]), chances[1:]
    return losses, alpha


def _gradient(
    grad: tuple[Tensor, ...],
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    result0: Tensor,
    result1: Tensor,
    blank: int,
    zero_infinity: bool,
) -> Tensor:
    operands = log_probs, targets, input_lengths, target_lengths
    return ops._ctc_loss_backward(grad[0], *operands, result0, result1, blank, zero_infinity)


@layer(
    *_schemas("_ctc_loss", "", "int blank=0, bool zero_infinity=False) -> (Tensor loss, Tensor log_alpha)"),
    reference=_reference,
    samples=[Sample(*operands) for operands in _OPERANDS],
    derivatives={"log_probs": _gradient},
    roles={"log_alpha": Role.SCRATCH},
    traits=_TRAITS,
    **_FIELDS,
)
def ctc_forward(zero_infinity: bool, **operands: Any) -> tuple[Tensor, Tensor]:
    """ctc_loss of each sequence, and the log chance of reaching each state at each step."""
    lattice = _lattice(**operands)
    steps, batch, states = lattice.scores.shape
    alpha = lattice.scores.new_full((steps + 1, batch, states + 2), -inf)  # with a margin before each start
    alpha[0, :, 2] = 0
    for before, scores, after in zip(alpha[:-1], lattice.scores, alpha[1:], strict=True):
        arrivals = before[:, 2:].logaddexp(before[:, 1:-1]).logaddexp(before[:, :-2] + lattice.skips[:, :-2])
        ops.add(arrivals, scores, out=after[:, 2:])
    final = alpha.gather(0, lattice.steps.expand(1, batch, states + 2))[0]
    losses = -final.gather(1, lattice.last + 2).logaddexp(final.gather(1, lattice.last + 1))
    return losses.view(batch), alpha[1:, :, 2:].transpose(0, 1).contiguous()


def _backward_reference(
    grad: Any, log_probs: Any, neg_log_likelihood: Any, log_alpha: Any, zero_infinity: bool, **arguments: Any
) -> Any:
    result = np.zeros(log_probs.shape)
    for b, (steps, labels, leads) in enumerate(_reference_sequences(**arguments)):
        scores, loss = log_probs[:steps, b], neg_log_likelihood[b]
        beta = _reference_walk(scores[::-1, labels[::-1]], leads.T[::-1, ::-1])[:0:-1, ::-1]
        through = np.full(scores.shape, -inf)
        np.logaddexp.at(through.T, labels, (log_alpha[b, :steps, : len(labels)] + beta).T)
        if not (zero_infinity and loss == inf):
            result[:steps, b] = (np.exp(scores) - np.exp(through + loss - scores)) * grad[b]
    return result


@layer(
    *_schemas(
        "_ctc_loss_backward",
        "Tensor grad, ",
        "Tensor neg_log_likelihood, Tensor log_alpha, int blank, bool zero_infinity=False) -> Tensor",
    ),
    reference=_backward_reference,
    samples=(Sample(Like("2"), *_OPERANDS[0], Like("2", None, 1, 3), Like("2 5 7", None, -6, -3), 0),),
    traits=_TRAITS | Trait.COMPUTES_WEIGHTS,
    **_FIELDS,
)
def ctc_backward(
    grad: Tensor,
    log_probs: Tensor,
    neg_log_likelihood: Tensor,
    log_alpha: Tensor,
    zero_infinity: bool,
    **operands: Any,
) -> Tensor:
    """The gradient of _ctc_loss. As in PyTorch, it adds exp(log_probs), which a log_softmax then cancels."""
    lattice = _lattice(log_probs, **operands)
    steps, batch, states = lattice.scores.shape
    check_operand(grad, "grad", (batch,), log_probs.dtype)
    check_operand(neg_log_likelihood, "neg_log_likelihood", (batch,), log_probs.dtype)
    check_operand(log_alpha, "log_alpha", (batch, steps, max(states, log_alpha.size(-1))), log_probs.dtype)
    beta = log_probs.new_full((steps + 1, batch, states + 2), -inf)  # with a margin after each end
    end = beta[0].scatter(1, lattice.last, 0)
    for t in reversed(range(steps)):
        after = ops.where(lattice.steps == t + 1, end, beta[t + 1])
        departures = after[:, :-2].logaddexp(after[:, 1:-1]).logaddexp(after[:, 2:] + lattice.skips[:, 2:])
        ops.add(departures, lattice.scores[t], out=beta[t, :, :-2])
    losses, beta = neg_log_likelihood[:, None], beta[:-1, :, :-2]
    shares = (log_alpha[..., :states].transpose(0, 1) + beta).add_(losses).sub_(lattice.scores).exp_()
    shares.masked_fill_(beta == -inf, 0)  # where PyTorch leaves log_alpha unwritten
    result = log_probs.contiguous().exp().scatter_add_(2, lattice.labels, shares.neg_())
    result.masked_fill_((losses - log_probs).isinf(), nan).mul_(grad[:, None])
    is_zero = ops.arange(steps, device=result.device).view(steps, 1, 1) >= lattice.steps
    return result.masked_fill_(is_zero | (losses == inf) if zero_infinity else is_zero, 0)


def _loss_reference(log_probs: Any, reduction: str, zero_infinity: bool, **arguments: Any) -> Any:
    losses = _reference(log_probs.reshape(len(log_probs), -1, log_probs.shape[-1]), **arguments)[0]
    losses = np.where(zero_infinity & (losses == inf), 0, losses)
    if reduction == "mean":
        losses = losses / np.maximum(np.ravel(arguments["target_lengths"]), 1)
    return reference_reduced(losses.reshape(log_probs.shape[1:-1]), reduction)


@layer(
    *_schemas("ctc_loss", "", "int blank=0, str reduction='mean', bool zero_infinity=False) -> Tensor"),
    reference=_loss_reference,
    samples=(Sample(*_OPERANDS[1]), Sample(*_OPERANDS[2], reduction="none", zero_infinity=True)),
    composite=True,
    roles={"reduction": Role.LOSS_REDUCTION},
    functional_name="ctc_loss",
    traits=_TRAITS,
    **_FIELDS,
)
def ctc_loss(log_probs: Tensor, reduction: str, **arguments: Any) -> Tensor:
    """Minus the log chance that a path spells each target. A mean first divides by the target's length."""
    losses = ops._ctc_loss(log_probs[:, None] if log_probs.ndim == 2 else log_probs, **arguments)[0]
    if arguments["zero_infinity"]:
        losses = losses.masked_fill(losses == inf, 0)
    if reduction_of(reduction) == "mean":
        losses = losses / _as_tensor(arguments["target_lengths"], losses).clamp(min=1)
    return reduced(losses.view(log_probs.shape[1:-1]), reduction)

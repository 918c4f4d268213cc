"""A row job as a sequence of stages, for both devices. How a line is swept is each device's own.

Each stage is an expression over the job's inputs, and then over the values that earlier stages left.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from opscope.engine.backends.jobs import Combine, RowJob
from opscope.engine.scalar.expression import COSTLY, Expression, Node, argument, flatten
from opscope.engine.scalar.value import Value

# "once" computes values that hold for the whole line, and "keep" a line of values for later sweeps.
Kind = Literal["once", "keep", "store once", "store"] | Combine


class Stage(NamedTuple):
    kind: Kind
    expression: Expression


def reduced(kind: Combine, x: Value) -> Value:
    """`x` combined along dim 0, in the body of a row job."""
    if x.dtype.is_complex:
        assert kind == "sum"
        return Value("complex", x.dtype, *(reduced(kind, part) for part in x.parts))
    return Value("reduce", x.dtype, x, payload=kind)


def stages_of(job: RowJob, most_kept: int = 0) -> tuple[Stage, ...]:
    """Up to `most_kept` costly values that several sweeps need are kept, and not computed again."""
    moves = [bool(operand.stride_bytes[0]) for operand in job.nest.operands]
    outputs = len(job.nest.outputs)
    return _stages(job.body, tuple(moves[:outputs]), tuple(moves[outputs:]), most_kept)


def sweeps_in_words(stages: Sequence[Stage]) -> str:
    sweeps = [stage.kind for stage in stages if not stage.kind.endswith("once")]
    return f"{len(sweeps)} ({', '.join(sweeps)}); the later ones find the line in the cache"


@lru_cache(maxsize=256)
def _stages(
    body: Expression, outputs_move: tuple[bool, ...], inputs_move: tuple[bool, ...], most_kept: int
) -> tuple[Stage, ...]:
    cutter = _Cutter(body, inputs_move)
    reductions = [at for at, node in enumerate(body.nodes) if node.primitive == "reduce"]
    along, once = (
        [parts for parts, moves in zip(body.results, outputs_move, strict=True) if moves == wanted]
        for wanted in (True, False)
    )
    sweeps = [body.nodes[at].args for at in reductions] + [[at for parts in along for at in parts]]
    for number, at in enumerate(reductions):
        for costly in cutter.shared(sweeps[number], sweeps[number + 1 :])[:most_kept]:
            cutter.add("keep", [(costly,)], leaves=[costly])
            most_kept -= 1
        cutter.add(body.nodes[at].payload, [body.nodes[at].args], leaves=[at])
    if once:
        cutter.add("store once", once)
    if along:
        cutter.add("store", along)
    return tuple(cutter.stages)


class _Cutter:
    def __init__(self, body: Expression, inputs_move: Sequence[bool]) -> None:
        self.stages: list[Stage] = []
        self._body, self._inputs = body, len(inputs_move)
        self._left: dict[int, int] = {}  # for each node that a stage has left, its position as an argument
        self._moves: list[bool] = []  # for each node: whether it changes along the line
        for node in body.nodes:
            is_moving_input = node.primitive == "input" and inputs_move[node.payload[0]]
            follows = node.primitive != "reduce" and any(self._moves[at] for at in node.args)
            self._moves.append(is_moving_input or follows)

    def add(self, kind: Kind, results: Sequence[Sequence[int]], leaves: Sequence[int] = ()) -> None:
        """A stage, after one that takes out of its loop what does not move."""
        needed = self._needed([at for parts in results for at in parts])
        used = {at for user in needed if self._moves[user] for at in self._body.nodes[user].args}
        fixed = [at for at in needed if at in used and not self._moves[at] and self._body.nodes[at].args]
        if fixed:
            self._append("once", [(at,) for at in fixed], fixed)
        self._append(kind, results, leaves)

    def shared(self, sweep: Sequence[int], later: Sequence[Sequence[int]]) -> list[int]:
        """The last costly nodes of a sweep that a later one needs too."""
        nodes, again = self._body.nodes, self._needed([at for roots in later for at in roots])
        both = [at for at in self._needed(sweep) if at in again and self._moves[at]]
        costly = [at for at in both if nodes[at].primitive in COSTLY]
        return [at for at in costly if not any(at in self._needed(nodes[other].args) for other in costly)]

    def _needed(self, roots: Sequence[int]) -> list[int]:
        """The nodes that are yet to be computed for these, in order. A reduction is another sweep's work."""
        found = set(roots)
        for at in reversed(range(len(self._body.nodes))):
            if at in found and at not in self._left and self._body.nodes[at].primitive != "reduce":
                found.update(self._body.nodes[at].args)
        return sorted(found - self._left.keys())

    def _append(self, kind: Kind, results: Sequence[Sequence[int]], leaves: Sequence[int]) -> None:
        positions = iter(range(len(self._body.nodes)))

        def rewrite(node: Node, _: object) -> Value | None:
            return argument(self._left[at], node.dtype) if (at := next(positions)) in self._left else None

        part = Expression(self._body.name, self._body.nodes, tuple(map(tuple, results)))
        self.stages.append(Stage(kind, flatten(kind, part.replay(rewrite))))
        for at in leaves:
            self._left[at] = self._inputs + len(self._left)

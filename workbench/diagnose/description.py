"""What a kernel takes, and what it must give. An op, a bare signature or an example yields a description."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from inspect import Parameter, Signature
from typing import Any, Literal

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.modes import plan_only
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import bind, signatures
from opscope.engine.dispatch.conversion import MISMATCH
from opscope.engine.dispatch.op import Form, Like, Op, Sample
from opscope.engine.dispatch.registry import find_op
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.calls import Call
from opscope.workbench.compare.samples import likes_of, map_likes
from opscope.workbench.diagnose.examples.facts import Example
from opscope.workbench.diagnose.loaded import TENSOR, LoadedCall, count_tensors
from opscope.workbench.diagnose.memory import Placed
from opscope.workbench.diagnose.probes import Axis, Probe, sample_probe
from opscope.workbench.diagnose.process import Function

Output = Literal["returned", "in-place", "out"]
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Description:
    name: str
    output: Output  # where the results go
    samples: tuple[Probe, ...]  # valid calls, in which related dims share a letter
    overloads: tuple[dict[str, bool], ...]  # each parameter, and whether it may go by position
    tensor_names: set[str]  # the parameters that may be tensors
    reference: Function | None  # None for the op's own
    defaults: dict[str, Any] = field(default_factory=dict)
    dtypes: tuple[DType, ...] = dtypes.ALL  # that it must take, unless it refuses them
    traits: Trait = Trait.USER_CODE | Trait.ELEMENTWISE
    roles: Mapping[str, Role] = field(default_factory=dict)
    op: Op | None = None  # that it stands in for
    example: Example | None = None  # that it was learned from
    may_write: frozenset[str] = frozenset()  # inputs that hold no result, but that it may overwrite

    def __str__(self) -> str:
        return self.name + {"returned": "", "in-place": "_" * bool(self.op), "out": ".out"}[self.output]

    def has(self, *traits: Trait) -> bool:
        """Whether it has any of these."""
        return any(trait in self.traits for trait in traits)

    @property
    def computes(self) -> bool:
        """Whether it rounds, and does more than select or move values."""
        return bool(self.op and self.op.tolerance_ulp)

    @property
    def accumulates(self) -> bool:
        return self.has(Trait.REDUCES, Trait.CONTRACTS) and self.computes

    def takes(self, name: str) -> bool:
        return any(name in overload for overload in self.overloads)

    def call(self, arguments: dict[str, Any], tensors: dict[str, Placed]) -> LoadedCall:
        names, outs = tuple(tensors), count_tensors(arguments.get("out"))
        written = names[:1] if self.output == "in-place" else names[len(names) - outs :]
        returned: tuple[str, ...] = ()
        if self.example:
            form = self.example.form
            gradients = form.differentiated if form.grad_outputs.keys() & names else ()
            written, returned = form.written, (*self.example.results, *(f"{x}.grad" for x in gradients))
        return replace(LoadedCall.of(self.name, arguments, tensors, written), returned=returned)

    def positions(self, arguments: dict[str, Any]) -> list[str]:
        """The positional parameters of the first overload that has all these arguments."""
        fitting = next(each for each in self.overloads if arguments.keys() - {"out"} <= each.keys())
        return [name for name, is_positional in fitting.items() if is_positional]

    def call_of(self, signature: Signature | None, arguments: dict[str, Any]) -> Call:
        """Tensors by position, and the rest by keyword where the function has that name.

        Raises TypeError if the function cannot take them.
        """
        if self.example:  # its form knows where each goes
            return Call(self.name, kwargs=arguments)
        parameters = list(signature.parameters.values()) if signature else []
        positions, kwargs = self.positions(arguments), dict(arguments)
        named = {each.name for each in parameters if each.kind != Parameter.POSITIONAL_ONLY}
        room = [each.name for each in parameters if each.kind in _BY_POSITION]
        count = 0
        for position, name in enumerate(positions):
            if name not in arguments:
                break
            theirs = room[position] if position < len(room) else None
            is_renamed = name not in named and theirs and theirs != "out" and not self.takes(theirs)
            if is_renamed or (name in self.tensor_names and (name not in named or theirs)):
                count = position + 1
        args = {name: kwargs.pop(name) for name in positions[:count]}
        for each in parameters[min(count, len(room)) :]:
            if is_required(each) and each.name in self.defaults:
                kwargs.setdefault(each.name, self.defaults[each.name])
        if signature:
            signature.bind(*args.values(), **kwargs)
        return Call(self.name, args, kwargs)


def is_required(parameter: Parameter | None) -> bool:
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return bool(parameter and parameter.default is parameter.empty and parameter.kind not in variadic)


def describe_signature(name: str, signature: Signature | None, reference: Function) -> Description:
    """Each required positional parameter is a tensor, and all have one shape."""
    parameters = signature.parameters if signature else {}
    tensors = [k for k, x in parameters.items() if is_required(x) and x.kind in _BY_POSITION and k != "out"]
    if not tensors:
        raise UsageError(f"cannot tell which tensors `{name}` takes; name a similar op with --like")
    output: Output = "out" if "out" in parameters else "in-place" if name.endswith("_") else "returned"
    sample = sample_probe(dict.fromkeys(tensors, Like()), ["out"] if output == "out" else [])
    return Description(name, output, (sample,), (dict.fromkeys(tensors, True),), set(tensors), reference)


def describe_op(spelling: str, reference: Function | None = None) -> Description:
    op = find_op(spelling)
    if not op.samples:
        raise OpError("unsupported", f"{op.name} has no sample calls to make probes of")
    output: Output = "in-place" if spelling.endswith("_") else "returned"
    if spelling.endswith(".out"):
        if Form.OUT not in op.forms or spelling.endswith("_.out"):
            raise OpError("unsupported", f"{spelling.removesuffix('.out')} has no out= form")
        output = "out"
    samples = (_op_sample(op, sample, output) for sample in op.samples)
    overloads = [list(zip(each.schema.arguments, each.parameters, strict=True)) for each in signatures(op)]
    parameters = [pair for overload in reversed(overloads) for pair in overload]  # the first one's win
    return Description(
        op.name,
        output,
        tuple(x for x in samples if output != "in-place" or next(iter(x.arguments.values())) is TENSOR),
        tuple({x.name: not x.keyword_only for x, _ in overload} for overload in overloads),
        {x.name for x, _ in parameters if "Tensor" in str(x.type)},
        reference,
        {x.name: None for x, _ in parameters if "?" in str(x.type)}
        | {x.name: bound.default for x, bound in parameters if bound.default is not MISMATCH},
        op.dtypes,
        op.traits,
        op.roles,
        op,
    )


def _op_sample(op: Op, sample: Sample, output: Output) -> Probe:
    blank = Tensor(Storage(CPU, 0, 0, None), tensor_meta((), (), op.dtypes[0], CPU))
    schema, bound = bind(op, *map_likes(sample, lambda _: blank))
    names = [argument.name for argument in schema.arguments]
    given = dict(zip(names, sample.args, strict=False)) | sample.kwargs
    outs = [result.name or "out" for result in schema.returns if output == "out"]
    sizes = [x.name for x in schema.arguments if str(x.type) == "SymInt[]" and x.name != "stride"]
    if op.has(Trait.CREATES) and not likes_of(sample):  # as in eye(4)
        with plan_only():
            shape = op.run(**bound).shape
        sizes += [name for name, value in given.items() if value in shape]
    probe = sample_probe({name: given[name] for name in names if name in given}, outs, sizes)
    for name in op.arguments_with(Role.LABEL):
        probe = probe.changing(
            name, indexes=probe.word_at([axis for axis in probe.axes if axis.operand == "self"][:2][-1])
        )
    for name, (target, dim) in op.positions.items():
        dim = bound[dim] if isinstance(dim, str) else dim
        if name in probe.operands and target in probe.operands and dim is not None:
            probe = probe.changing(name, indexes=probe.word_at(Axis(target, dim)))
    return probe

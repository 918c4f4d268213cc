"""Learning what an example's tensors may hold, and which dims its integers index."""

from contextlib import suppress
from math import prod

import numpy as np

from opscope.engine.dispatch.traits import Role
from opscope.workbench.accuracy.floats import widened
from opscope.workbench.accuracy.policies import are_same
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.examples import patterns
from opscope.workbench.diagnose.examples.study import Study
from opscope.workbench.diagnose.memory import SENTINEL
from opscope.workbench.diagnose.probes import Probe
from opscope.workbench.diagnose.report import Note
from opscope.workbench.diagnose.values import Values

Options = dict[str, list[Values]]  # for each tensor, the freest first


def options_of(study: Study) -> Options:
    given = enumerate(study.given.items())
    return {name: patterns.candidates(name, x.values, salt, study.sizes) for salt, (name, x) in given}


def holding(study: Study, chosen: dict[str, Values], *, may_shrink: bool = False) -> Probe:
    """Offsets follow the dim that they end at. If dims may shrink, labels follow the likeliest one."""
    probe = study.probe
    for name, values in chosen.items():
        others = (probe.word_at(axis) for axis in probe.axes if axis.operand != name)
        bound = min(
            (x for x in others if probe.sizes[x] > values.high), key=probe.sizes.__getitem__, default=None
        )
        are_labels = may_shrink and name in study.integers and values.pattern and values.high > 1
        is_bound = are_labels or values.words == patterns.OFFSETS
        probe = probe.changing(name, values=values, indexes=bound if is_bound else None)
    return probe


def learn_values(study: Study, options: Options) -> None:
    """The freest values on which the two agree. A kernel may rely on a structure that we cannot see."""
    options = options | {name: [_idle_values(study, name)] for name in options if _is_idle(study, name)}
    for name, candidates in options.items():
        legal = [x for x in candidates if study.ask(holding(study, {name: x}))]
        if [x.words for x in legal[:2]] == [patterns.LABELS, patterns.DISTINCT]:
            if not _is_order_free(study, name, legal[0]):
                legal = legal[1:]
            elif study.kernel_agrees(holding(study, {name: legal[1]})):
                legal = legal[:1]  # it needs no structure, so it must take repeats as the reference does
        options[name] = legal or [study.probe.operands[name].values]
    freest = holding(study, {name: candidates[0] for name, candidates in options.items()})
    has_choice = any(candidates[1:] for candidates in options.values())
    is_judge = has_choice and not study.kernel_agrees(freest) and study.kernel_agrees(study.probe)
    if study.ask(freest) and not is_judge:
        study.probe = freest
    else:  # those that must change come last, since a fault may show then
        for name in sorted(options, key=lambda name: not options[name][1:]):
            _choose(study, name, options[name], asks_kernel=is_judge)
    held = {name: x.values for name, x in study.probe.inputs.items()}
    study.notes += [
        Note(f"`{name}` always held {x.low:g}, as in the example. Mixed values there would be varied.")
        for name, x in held.items()
        if x.is_constant and not options[name][1:] and name not in study.example.unused
    ]
    study.update(discrete=frozenset(k for k, x in held.items() if x.is_constant or x.words in patterns.MASKS))


def _is_idle(study: Study, name: str) -> bool:
    """An output, or a constant that the reference ignores, such as a lock."""
    is_output = name in study.form.written + study.form.buffers
    return name in study.example.unused and (is_output or study.probe.operands[name].values.is_constant)


def _idle_values(study: Study, name: str) -> Values:
    values = study.probe.operands[name].values
    if name in study.form.written:
        study.roles[name] = Role.OVERWRITTEN
    # A buffer that the example clears may be one that the kernel adds to.
    if name in study.form.written + study.form.buffers and study.given[name].values.any():
        values = Values(SENTINEL, SENTINEL)
        study.probe, study.as_given = (x.changing(name, values=values) for x in (study.probe, study.as_given))
    return values


def _is_order_free(study: Study, name: str, labels: Values) -> bool:
    """Whether repeated labels are read or added to. Of several stores to one place, any may win."""
    call = study.harness.build(holding(study, {name: labels}))
    shape = call.tensors[name].shape
    flipped = {
        key: x.holding(np.flip(x.values, tuple(range(len(shape)))))
        for key, x in call.tensors.items()
        if x.shape[: len(shape)] == shape
    }
    with suppress(InvalidCall):
        first, second = (
            tuple(np.sort(widened(x), None) for x in study.reference.results(each))
            for each in (call, call.changing(flipped))
        )
        return are_same(first, second, 0.02, 0.02)
    return False


def _choose(study: Study, name: str, candidates: list[Values], *, asks_kernel: bool) -> None:
    legal = [probe for x in candidates if study.ask(probe := holding(study, {name: x}))]
    if not legal:
        return
    study.probe = next((x for x in legal[:-1] if not asks_kernel or study.kernel_agrees(x)), legal[-1])
    if study.probe is not legal[0]:
        study.notes.append(_narrowed(study, name))


def _narrowed(study: Study, name: str) -> Note:
    """To agree on one example's values shows nothing, unless a relation between tensors explains it."""
    words = study.probe.operands[name].values.words or patterns.AS_GIVEN
    text = f"`{name}` always held {words}, since the kernel fails on others in its range."
    # What the reference ignores, such as a saved mean, may be derived from the rest.
    ignored = study.example.unused & study.given.keys()
    if words != patterns.AS_GIVEN or not all(_is_idle(study, x) for x in ignored):
        return Note(text)
    hint = "If any values are legal, put random ones in the example; if not, make them legal in the wrapper."
    return Note(f"{text} {hint}", is_gap=True)


def frozen_sizes(study: Study) -> set[int]:
    """Those of tensors that keep the example's values, and those that its numbers may stand for."""
    sizes = {0}
    for name, operand in study.probe.inputs.items():
        given = study.given[name]
        if operand.values.words == patterns.AS_GIVEN:
            sizes |= set(study.probe.shape_of(name))
            if name in study.integers:
                sizes |= {int(given.values.sum()), int(given.values.max()), int(given.values.max()) + 1}
        unused = (study.probe.given[x] for x in study.probe.options if x in study.example.unused)
        if prod(given.shape) in set(unused) - study.sizes:  # a count of elements
            sizes |= set(given.shape)
    return sizes


def learn_indices(study: Study) -> None:
    """Labels follow the dim that they index. Other integers may be lengths, which no dim may fall below."""
    floors: dict[str, int] = {}
    for name in study.integers:
        operand, sizes = study.probe.operands[name], study.probe.sizes
        values = operand.values
        if operand.indexes or values.words in patterns.MASKS:
            continue
        letters = (*study.probe.letters, *study.probe.links)
        above = sorted((x for x in letters if sizes[x] >= values.high), key=sizes.__getitem__)
        if letter := next((x for x in above if _indexes(study, name, x)), None):
            values = values._replace(low=min(values.low, 0), high=sizes[letter] - 1)
            study.probe = study.probe.changing(name, indexes=letter, values=values)
        elif operand.dtype and operand.dtype.itemsize >= 4:
            floors |= {x: min(sizes[x], int(values.high) + 1) for x in above if x not in (operand.dims or ())}
    study.update(floors=floors)


def _indexes(study: Study, name: str, letter: str) -> bool:
    """Whether the reference takes that dim's last position, and not the next, as the dim grows."""
    values, links = study.probe.operands[name].values, study.probe.links
    if values.words in ("", patterns.AS_GIVEN):
        return False
    base = links[letter].letter if letter in links else letter
    for probe in (study.probe, study.probe.resized(**{base: 2 * study.probe.sizes[base]})):
        last, past = (
            probe.changing(name, values=values._replace(high=probe.sizes[letter] - k)) for k in (1, 0)
        )
        if study.ask(past) or not study.ask(last):
            return False
    return True

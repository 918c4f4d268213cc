"""Holding what a run showed against a case's `expect` table."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from opscope.engine.core.dtypes import BY_NAME
from opscope.engine.core.errors import OpError, suggestion
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import OpCall
from opscope.workbench.language.running import Run, main_call
from opscope.workbench.report import CaseReport, Json, call_plan_json, main_plan, plain_json
from opscope.workbench.scenario.case import Problem
from opscope.workbench.scenario.document import Key
from opscope.workbench.scenario.step_titles import known_titles
from opscope.workbench.scenario.values import TOLERANCE_KEYS, check_values

LAYOUT_KEYS = ("shape", "strides", "dtype", "names", "device")
TENSOR_KEYS = (*LAYOUT_KEYS, "values")
STEP_KEYS = ("steps", "skipped_steps", "absent_steps")

_EXPECT: Key = ("expect",)


def expects_error(expect: dict[str, Any]) -> bool:
    return "error" in expect or "message" in expect


def problems_of(expect: dict[str, Any], run: Run | None, report: CaseReport, folder: Path) -> list[Problem]:
    """There is no run of a program that does not parse. Values without data are left to `unread_values`."""
    problems = list(error_problems(expect, report.error))
    if problems or not expect:
        return problems
    if run and not report.error:
        problems += _result_problems(expect, run, report, folder)
    if "warnings" in expect and not _all_match(expect["warnings"], report.warnings):
        problems.append(_mismatch((*_EXPECT, "warnings"), expect["warnings"], report.warnings))
    return problems + list(_call_problems(expect, run))


def error_problems(expect: dict[str, Any], error: OpError | None) -> Iterator[Problem]:
    kind, message = expect.get("error"), expect.get("message")
    if error is None:
        if kind or message is not None:
            wanted = f"a `{kind}` error" if kind else "an error"
            yield Problem((*_EXPECT, "error" if kind else "message"), f"expected {wanted}, but the case ran")
    elif error.kind == "internal" or (kind is None and message is None):
        yield unexpected(error)
    elif kind and kind != error.kind:
        yield Problem((*_EXPECT, "error"), f"expected a `{kind}` error, got `{error.kind}`: {error}")
    elif message is not None and not matches(message, str(error)):
        yield _mismatch((*_EXPECT, "message"), message, str(error))


def unexpected(error: OpError) -> Problem:
    return Problem((), f"error[{error.kind}]: {error}")


def matches(pattern: str, text: str) -> bool:
    """Whether `text` holds `pattern`, read as plain text or else as a regular expression."""
    try:
        return pattern in text or re.search(pattern, text) is not None
    except (re.error, OverflowError, RecursionError):
        return False


def _all_match(patterns: list[str], texts: list[str]) -> bool:
    return len(patterns) == len(texts) and all(map(matches, patterns, texts))


def _mismatch(key: Key, wanted: Any, got: Any) -> Problem:
    return Problem(key, f"expected {_shown(wanted)}, got {_shown(got)}")


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _canonical(name: str, value: Any) -> Any:
    """A value as reports give it: `long` is `int64`, and a dim that has no name is None."""
    if name.endswith("dtype"):
        return BY_NAME[value].name
    return [None if dim in ("", "None", "*") else dim for dim in value] if name == "names" else value


def _canonical_table(table: Json) -> Json:
    return {name: _canonical(name, value) for name, value in table.items()}


def _result_problems(expect: dict[str, Any], run: Run, report: CaseReport, folder: Path) -> Iterator[Problem]:
    tensors = run.tensors
    if not tensors:
        message = f"the result is {_shown(report.value)}, which is no tensor"
        yield from (Problem((*_EXPECT, name), message) for name in TENSOR_KEYS if name in expect)
    if "results" in expect and len(expect["results"]) != len(tensors):
        yield Problem((*_EXPECT, "results"), f"expected {len(expect['results'])} tensors, got {len(tensors)}")
    for key, table, k in tensor_tables(expect, run):
        yield from _tensor_problems(table, tensors[k], report.results[k], key, folder)
    if "value" in expect:
        if (value := plain_value(run)) is None and tensors:
            yield Problem((*_EXPECT, "value"), "the result is a tensor; its elements go in `expect.values`")
        elif not _same_value(expect["value"], value):
            yield _mismatch((*_EXPECT, "value"), expect["value"], value)


def tensor_tables(expect: dict[str, Any], run: Run) -> Iterator[tuple[Key, dict[str, Any], int]]:
    """Each table that describes a tensor of the run: its key, all that it says, and the tensor's position."""
    if count := len(run.tensors):
        yield _EXPECT, expect, 0
    tolerances = {name: expect[name] for name in TOLERANCE_KEYS if name in expect}
    for k, table in enumerate(expect.get("results", [])[:count]):
        yield (*_EXPECT, "results", k), tolerances | table, k


def plain_value(run: Run) -> Any:
    """What `expect.value` describes: the result, or a list of what it holds beside its tensors."""
    return (plain_json(run.beside_tensors) or None) if run.tensors else plain_json(run.value)


def _same_value(wanted: Any, got: Any) -> bool:
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(_same_value, wanted, got))
    # TOML has no null, and a report spells NaN and the infinities as strings.
    return bool(wanted == got or (got is None and wanted in ("", "None")) or str(wanted) == got)


def _tensor_problems(
    expect: dict[str, Any], tensor: Tensor, seen: Json, key: Key, folder: Path
) -> Iterator[Problem]:
    for name in LAYOUT_KEYS:
        if name in expect and (wanted := _canonical(name, expect[name])) != seen[name]:
            yield _mismatch((*key, name), wanted, seen[name])
    checks_values = "values" in expect and tensor.storage.has_data
    if checks_values and (problem := check_values(tensor, expect, (*key, "values"), folder)):
        yield problem


def chosen_call(expect: dict[str, Any], run: Run) -> OpCall | None:
    """The call that `plan` and the steps describe."""
    if "call" not in expect and "backward" not in expect:
        return run.main_call
    calls = [call for call in run.calls if call.is_backward == expect.get("backward", call.is_backward)]
    if "call" in expect:
        calls = [call for call in calls if expect["call"] in (call.spelling, call.op.name)]
    return main_call(calls)


def _call_problems(expect: dict[str, Any], run: Run | None) -> Iterator[Problem]:
    asked = [name for name in ("call", "backward", "plan", *STEP_KEYS) if name in expect]
    if not asked:
        return
    call = chosen_call(expect, run) if run else None
    if call is None:
        made = list(dict.fromkeys(call.spelling for call in run.calls)) if run else []
        hint = suggestion(expect.get("call", ""), set(made) - {expect.get("call", "")})
        yield Problem(
            (*_EXPECT, asked[0]), f"the case makes no such op call{hint}", (f"its calls: {_shown(made)}",)
        )
        return
    if "plan" in expect and (problem := _plan_problem(expect["plan"], call)):
        yield problem
    ran, skipped = step_titles(call, skipped=False), step_titles(call, skipped=True)
    for name, titles in (("steps", ran), ("skipped_steps", skipped)):
        remaining = iter(titles)
        in_order = all(wanted in remaining for wanted in expect.get(name, ()))
        if not in_order or (expect.get(name) == [] and titles):
            yield _mismatch((*_EXPECT, name), expect[name], titles)
    if present := [title for title in ran if title in expect.get("absent_steps", ())]:
        yield Problem((*_EXPECT, "absent_steps"), f"`{call.spelling}` took the steps {_shown(present)}")
    for k, title in enumerate(expect.get("absent_steps", ())):
        if title not in (known := known_titles().union(ran, skipped)):
            message = f"no step is ever titled {_shown(title)}{suggestion(title.lower(), known)}"
            yield Problem((*_EXPECT, "absent_steps", k), message, (f"its steps: {_shown(ran)}",))


def step_titles(call: OpCall, *, skipped: bool) -> list[str]:
    return [step.title for step in call.steps if step.skipped == skipped]


def _plan_problem(wanted: Json, call: OpCall) -> Problem | None:
    got = call_plan_json(call)
    if got is None:
        return Problem((*_EXPECT, "plan"), f"`{call.spelling}` builds no iterator, so it has no plan")
    # What the case leaves unsaid is taken from the plan itself, and so cannot differ.
    full = got | _canonical_table(wanted)
    if "operands" in wanted:
        seen = dict(enumerate(got["operands"]))
        full["operands"] = [
            seen.get(k, {}) | _canonical_table(said) for k, said in enumerate(wanted["operands"])
        ]
    if full == got:
        return None
    plan = main_plan(call)
    assert plan
    labels = [operand.label for operand in plan.operands]
    detail = []
    for old, new in zip_longest(_plan_lines(full, labels), _plan_lines(got, labels)):
        detail += (
            [f"  {new}"]
            if old == new
            else [f"{mark} {line}" for mark, line in (("-", old), ("+", new)) if line]
        )
    return Problem(
        (*_EXPECT, "plan"), f"the plan of `{call.spelling}` changed (- expected, + got)", tuple(detail)
    )


def _plan_lines(plan: Json, labels: list[str]) -> list[str]:
    width = max(map(len, [*labels, "common dtype"]))
    lines = [f"{'shape':{width}}  {plan['shape']}", f"{'common dtype':{width}}  {plan['common_dtype']}"]
    for k, operand in enumerate(plan["operands"]):
        label = labels[k] if k < len(labels) else f"operand {k}"
        role, dtype, strides = (operand.get(name, "?") for name in ("role", "dtype", "strides"))
        lines.append(f"{label:{width}}  {role:10}  {dtype}  strides {strides}")
    return lines

"""What `--update` writes for a case: each observation that its `expect` lacks or gets wrong."""

from collections.abc import Iterator
from typing import Any

from opscope.engine.core.dtypes import BY_NAME
from opscope.workbench.language import Run
from opscope.workbench.report import CaseReport, Json, call_plan_json
from opscope.workbench.scenario.case import Case, Problem
from opscope.workbench.scenario.document import Key
from opscope.workbench.scenario.expectations import (
    STEP_KEYS,
    TENSOR_KEYS,
    chosen_call,
    expects_error,
    step_titles,
)
from opscope.workbench.scenario.pinned_rounding import pinned_rounding
from opscope.workbench.scenario.values import TOLERANCE_KEYS, shortest

_RESULT_KEYS = (*TENSOR_KEYS, *TOLERANCE_KEYS, "rounding", "results", "value", "plan")


def changes(case: Case, run: Run, report: CaseReport, problems: list[Problem]) -> dict[Key, Any]:
    """New values by their keys within `expect`; None removes a key. What holds already is left alone."""
    expect = case.expect
    wrong = {problem.key[1:] for problem in problems}
    if (report.error is None) == expects_error(expect):
        wrong |= {(name,) for name in expect}  # the case has changed sides, so nothing else was checked
    observed = _observed_error(expect, report) if report.error else _observed_result(expect, run, report)
    observed |= _observed_on_request(expect, run, report)
    changed = {
        key: value
        for key, value in observed.items()
        if (any(key[: len(prefix)] == prefix for prefix in wrong) and value != _lookup(expect, key))
        or (_lookup(expect, key) is None and value is not None)
    }
    return dict(_with_rounding(changed, expect, run))


def _with_rounding(changed: dict[Key, Any], expect: dict[str, Any], run: Run) -> Iterator[tuple[Key, Any]]:
    """It is only written along with the values, so that those already there keep their meaning."""

    def rounding(prefix: Key, position: int) -> Any:
        is_given = "atol" in expect or _lookup(expect, (*prefix, "atol")) is not None
        return None if is_given else pinned_rounding(run, position)

    for key, value in changed.items():
        if key == ("results",) and value:
            for k, table in enumerate(value):
                if "values" in table and (bound := rounding((), k)) is not None:
                    table["rounding"] = bound
        yield key, value
        if key[-1] == "values":
            bound = None if value is None else rounding(key[:-1], int(key[1]) if key[1:] else 0)
            if bound != _lookup(expect, (*key[:-1], "rounding")):
                yield (*key[:-1], "rounding"), bound


def _lookup(data: Any, key: Key) -> Any:
    for part in key:
        try:
            data = data[part]
        except LookupError:
            return None
    return data


def _observed_error(expect: dict[str, Any], report: CaseReport) -> dict[Key, Any]:
    assert report.error
    observed: dict[Key, Any] = {(name,): None for name in _RESULT_KEYS}
    observed["error",] = report.error.kind
    if "message" in expect:
        observed["message",] = str(report.error)
    return observed


def _observed_result(expect: dict[str, Any], run: Run, report: CaseReport) -> dict[Key, Any]:
    tables = [_tensor_table(result) for result in report.results]
    observed: dict[Key, Any] = {("error",): None, ("message",): None}
    if not tables:
        observed |= {(name,): None for name in (*TENSOR_KEYS, "results")}
    elif len(tables) == 1 and "results" not in expect:
        observed |= _tensor_keys((), tables[0], report.results[0], expect)
    else:
        first = _tensor_keys((), tables[0], report.results[0], expect)
        observed |= {key: value for key, value in first.items() if key[0] in expect}
        if len(expect.get("results", ())) != len(tables):
            observed["results",] = tables
        for k, said in enumerate(expect["results"] if ("results",) not in observed else ()):
            observed |= _tensor_keys(("results", k), tables[k], report.results[k], said)
    observed["value",] = _without_null(report.value) if report.value is not None else None
    plan = call_plan_json(chosen_call(expect, run))
    if plan is None:
        return observed | {("plan",): None}
    return observed | {("plan", name): value for name, value in plan.items()}


def _tensor_table(result: Json) -> Json:
    table = {name: result[name] for name in ("shape", "strides", "dtype")}
    if any(result["names"]):
        table["names"] = _without_null(result["names"])
    if result["values"] is not None:
        table["values"] = _tidy(result["values"], result["dtype"])
    return table


def _tensor_keys(prefix: Key, table: Json, result: Json, said: dict[str, Any]) -> dict[Key, Any]:
    table = table | {name: _without_null(result[name]) for name in ("names", "device") if name in said}
    if str(said.get("values")).endswith(".npy"):
        table.pop("values", None)  # that file is the user's own evidence
    return {(*prefix, name): value for name, value in table.items()}


def _observed_on_request(expect: dict[str, Any], run: Run, report: CaseReport) -> dict[Key, Any]:
    """Warnings and steps are in the engine's own words, so only a case that asks for them gets them."""
    observed: dict[str, Any] = {"warnings": report.warnings}
    if call := chosen_call(expect, run):
        ran, skipped, _ = STEP_KEYS
        observed |= {ran: step_titles(call, skipped=False), skipped: step_titles(call, skipped=True)}
    return {(name,): value for name, value in observed.items() if name in expect}


def _tidy(values: Any, dtype: str) -> Any:
    if isinstance(values, list):
        return [_tidy(value, dtype) for value in values]
    return float(values) if isinstance(values, str) else shortest(values, BY_NAME[dtype])


def _without_null(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_null(item) for item in value]
    return "" if value is None else value

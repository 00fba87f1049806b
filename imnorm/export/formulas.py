"""Which steps can be exported. A peer's version counts only if it changes nothing that a graph restates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from imnorm.errors import UsageError
from imnorm.export import pointwise, resizing, whitening, windows
from imnorm.export.graph import Value
from imnorm.export.stage import Stage
from imnorm.steps import step_class
from imnorm.steps.base import Step


class Formula(NamedTuple):
    write: Callable[[Stage, Any], Value]
    asks: tuple[str, ...] = ()  # Methods of the step that `write` calls, so a peer may override them.
    fitted_only: bool = False


FORMULAS = {
    "bn": Formula(pointwise.bn, ("gain",), fitted_only=True),
    "center": Formula(pointwise.center),
    "clip": Formula(pointwise.limit),
    "equalize": Formula(pointwise.table, ("uses_luma",), fitted_only=True),
    "flatfield": Formula(pointwise.flatfield, fitted_only=True),
    "gamma": Formula(pointwise.gamma),
    "gcn": Formula(pointwise.gcn),
    "gray": Formula(pointwise.gray),
    "lcn": Formula(windows.lcn, ("reach",)),
    "lrn": Formula(windows.lrn, ("sides", "constants")),
    "match": Formula(pointwise.table, ("uses_luma",), fitted_only=True),
    "minmax": Formula(pointwise.minmax, ("ends",)),
    "pca": Formula(whitening.pca, ("deviations",), fitted_only=True),
    "rescale": Formula(pointwise.rescale),
    "resize": Formula(resizing.resize),
    "rgb": Formula(pointwise.rgb),
    "template": Formula(pointwise.center, fitted_only=True),
    "zca": Formula(whitening.zca, ("filters",), fitted_only=True),
    "zscore": Formula(pointwise.zscore, ("terms",)),
}

# What a peer may override in any step: exporters either ask for it, or it has no part in `apply`.
_HARMLESS = {
    *("check", "load", "settle", "accept", "plan", "scope", "per", "traits", "verify"),
    *("advice", "describe", "report", "losses", "invert", "invertible", "backward", "refuse_even_size"),
    *("scratch_bytes", "fit_bytes", "learns_in_one_pass", "__init__"),
}
# Once a step is fitted, how it learned no longer matters.
_LEARNING = {
    "learn",
    "histogram",
    "rows",
    "decompose",
    "epsilon",
    "parameters",
    "refuse_singular",
    "shares",
    "running",
}


def label(step: Step) -> str:
    like = getattr(step.options, "like", None)
    return f"{step.name} --like {like}" if like else step.name


def computes_as_usual(step: Step) -> bool:
    """Whether the step is imnorm's own, or a peer's with no arithmetic of its own."""
    usual = step_class(step.name)
    if not isinstance(step, usual):
        return False
    allowed = _HARMLESS | set(FORMULAS[step.name].asks) | (_LEARNING if step.scope is None else set())
    return all(
        getattr(type(step), name) is member
        for name in dir(usual)
        if name not in allowed and _is_code(member := getattr(usual, name))
    )


def _is_code(member: object) -> bool:
    return isinstance(member, property) or hasattr(member, "__code__")


def formula_of(step: Step) -> Formula:
    formula = FORMULAS.get(step.name)
    if not formula:
        raise UsageError(
            f"{label(step)} cannot be exported to ONNX, which has no standard operator for it; "
            "run it beforehand, and export a model of the other steps"
        )
    if not computes_as_usual(step):
        raise UsageError(
            f"{label(step)} cannot be exported to ONNX, since it follows that peer's own arithmetic; "
            "fit without --like, or run it beforehand"
        )
    if formula.fitted_only and step.params is None:
        raise UsageError(
            f"{label(step)} --scope {step.scope} cannot be exported to ONNX, which has no standard operator "
            "for a histogram; fit with --scope dataset, or run it beforehand"
        )
    return formula

"""The grid of levels, and the quadrature of the cumulative hazard over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array, Levels
from survquant.core.validation import validate_choice
from survquant.data.levels import parse_levels
from survquant.data.sample import Sample
from survquant.estimators.base import Estimator, Fit

TRAPEZOID_RULE = "trapezoid"
LEFT_RULE = "left"
# The trapezoid rule treats every row as at risk at level zero. Under heavy censoring many never
# are, and their hazard biases the first level. This variant's first step counts only the rows that
# are at risk at its end.
IMPLICIT_START_RULE = "trapezoid, implicit start"
_LOW_NODES = (0.0015, 0.003, 0.006, 0.0125, 0.025)
_HIGH_NODES = (0.875, 0.9, 0.925, 0.95, 0.9625, 0.975, 0.9825, 0.99, 0.995, 0.9975, 0.999)
_NODES = np.r_[_LOW_NODES, np.arange(1, 18) / 20, _HIGH_NODES]
# From this sample size the quadrature error would be visible relative to the standard errors.
_MIN_ROWS_FOR_HALF_STEPS = 50_000


@dataclass(frozen=True, kw_only=True)
class ProcessEstimator[FitType: Fit](Estimator[FitType]):
    """An estimator with the options `grid` and `rule`."""

    grid: Levels | None = None
    rule: str | None = None

    def __post_init__(self) -> None:
        if self.grid is not None:
            object.__setattr__(self, "grid", tuple(parse_levels(self.grid, "grid").tolist()))
        if self.rule is not None:
            validate_choice("rule", self.rule, (TRAPEZOID_RULE, LEFT_RULE))

    def get_user_nodes(self, sample: Sample) -> Array | None:
        """Return `grid` as levels of the right-censored `sample`."""
        return None if self.grid is None else sample.reflect_levels(np.array(self.grid))


class Step(NamedTuple):
    """The quadrature weights of one level. Only a node contributes hazard to higher levels."""

    level: float
    hazard: float  # multiplies the at-risk fractions at the previous node
    implicit_hazard: float  # multiplies those at this level
    is_node: bool


def choose_default_nodes(row_count: float, column_count: int) -> Array:
    """Return steps of 0.05, finer in the tails, from a level with two rows per column below it."""
    nodes = _NODES
    if row_count >= _MIN_ROWS_FOR_HALF_STEPS:
        nodes = np.union1d(nodes, np.arange(3, 35) / 40)
    return nodes[nodes >= min(2 * column_count / row_count, 0.1)]


def find_coarse_nodes(steps: Sequence[Step]) -> Array:
    """Return the indices of a subset of the nodes whose levels are about 0.05 apart."""
    node_indices = np.flatnonzero([step.is_node for step in steps])
    targets = np.r_[0.005, 0.0125, _NODES[_NODES > 0.02]]
    targets = targets[targets <= steps[-1].level]
    previous = np.digitize(targets, [steps[k].level for k in node_indices.tolist()]) - 1
    return node_indices[np.unique(previous[previous >= 0])]


def build_steps(levels: Array, nodes: Array, rule: str) -> list[Step]:
    """Return the ascending steps that reach `levels`. Each step starts from the previous node."""
    steps = []
    previous = Step(0.0, 0.0, 0.0, True)
    node_levels = set(nodes[nodes <= levels.max()].tolist())
    for level in sorted(node_levels.union(levels.tolist())):
        if rule == LEFT_RULE:
            implicit_hazard = 0.0
            hazard = math.log((1 - previous.level) / (1 - level)) if previous.level else level
        elif rule == IMPLICIT_START_RULE and not previous.level:
            implicit_hazard = level / (1 - level)
            hazard = 0.0
        else:
            implicit_hazard = (level - previous.level) / (2 - level - previous.level)
            hazard = previous.implicit_hazard + implicit_hazard
        steps.append(Step(level, hazard, implicit_hazard, level in node_levels))
        if level in node_levels:
            previous = steps[-1]
    return steps

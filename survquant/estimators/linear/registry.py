"""The estimators that `CensoredQuantReg.fit` selects by `method`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from survquant.core.validation import validate_choice
from survquant.data.censoring import IntervalCensoring, RightCensoring
from survquant.estimators.base import Estimator
from survquant.estimators.linear.automatic.estimator import AutomaticEstimator
from survquant.estimators.linear.interval.automatic import TwoSidedAutomaticEstimator
from survquant.estimators.linear.interval.powell import TwoLimitPowellEstimator
from survquant.estimators.linear.interval.self_consistent import SelfConsistentEstimator
from survquant.estimators.linear.peng_huang.estimator import PengHuangEstimator
from survquant.estimators.linear.powell.estimator import PowellEstimator
from survquant.estimators.linear.single_level.estimator import SingleLevelEstimator
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator

_ESTIMATOR_CLASSES: list[type[Estimator[Any]]] = [
    AutomaticEstimator,
    SmoothedEstimator,
    PengHuangEstimator,
    PowellEstimator,
    SingleLevelEstimator,
    SelfConsistentEstimator,
]
LINEAR_ESTIMATORS = frozendict({estimator.name: estimator for estimator in _ESTIMATOR_CLASSES})
# What the same names select for intervals and two limits.
_TWO_SIDED_ESTIMATORS: Mapping[str, type[Estimator[Any]]] = LINEAR_ESTIMATORS | {
    estimator.name: estimator for estimator in (TwoSidedAutomaticEstimator, TwoLimitPowellEstimator)
}
_DEFAULTS: Mapping[type[Estimator[Any]], dict[str, Any]] = frozendict({
    estimator: {option.name: option.default for option in fields(estimator)}
    for estimator in (*LINEAR_ESTIMATORS.values(), *_TWO_SIDED_ESTIMATORS.values())
})  # fmt: skip


def get_estimator_class(method: str, side: str) -> type[Estimator[Any]]:
    """Return the estimator `method` for a sample whose censoring has this `side`."""
    validate_choice("method", method, LINEAR_ESTIMATORS)
    return (_TWO_SIDED_ESTIMATORS if side == IntervalCensoring.side else LINEAR_ESTIMATORS)[method]


def create_estimator(
    method: str, side: str = RightCensoring.side, **options: Any
) -> Estimator[Any]:
    """Return the estimator `method`. Each option that it lacks must have its default value."""
    estimator = get_estimator_class(method, side)
    for name in [name for name in options if name not in _DEFAULTS[estimator]]:
        supporting = [other for other in LINEAR_ESTIMATORS.values() if name in _DEFAULTS[other]]
        if np.array_equal(options.pop(name), _DEFAULTS[supporting[0]][name]):
            continue
        if side == IntervalCensoring.side:
            raise ValueError(f"{name} does not apply to interval censoring or two limits. Omit it.")
        raise ValueError(
            f"{name} does not apply to method={method!r}, only to "
            f"{' and '.join(repr(other.name) for other in supporting)}. Omit it."
        )
    return estimator(**options)

"""The exposure of a sample with many columns, from an unpenalized pilot fit on a few of them."""

from typing import Any

import numpy as np
lazy from scipy import stats

from survquant.core.parallel import limit_blas_threads
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.penalized.columns import StandardizedDesign
from survquant.estimators.linear.penalized.least_squares import fit_sparse_regression
from survquant.estimators.linear.penalized.options import PenaltyOptions
from survquant.estimators.linear.penalized.refit import select_columns
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator, SmoothedFit

_MIN_EVENTS_PER_COLUMN = 10  # heuristic: bounds the number of screened columns


def fit_screened_pilot(
    sample: Sample, columns: StandardizedDesign, nodes: Array, options: PenaltyOptions[Any]
) -> SmoothedFit:
    """Fit the first of `nodes` that has enough events, which gives the tail and the Cox models.

    It uses the unpenalized columns, and those that predict the exit, censoring or entry.
    """
    censoring = sample.censoring
    times = [sample.endog] if censoring.entry is None else [sample.endog, censoring.entry]
    responses = [stats.rankdata(values) / sample.nobs for values in times]
    responses.append(censoring.is_censored.astype(float))
    selected: list[int] = []
    with limit_blas_threads():  # the selection must not depend on the thread count
        for response in responses:
            regression = fit_sparse_regression(
                columns.design,
                response,
                unpenalized_count=columns.unpenalized_count,
                weights=columns.weights,
                groups=sample.groups,
            )
            selected += columns.order[regression.selected].tolist()
    unpenalized = columns.order[: columns.unpenalized_count].tolist()
    max_count = max(int(sample.status.sum()) // _MIN_EVENTS_PER_COLUMN - len(unpenalized), 0)
    selected = list(dict.fromkeys(selected))[:max_count]
    if not (unpenalized or selected):  # a model without an intercept still needs a column
        selected = columns.order[np.isfinite(columns.scale)][:1].tolist()
    screened, _ = select_columns(sample, unpenalized, selected, adjust=False)
    estimator = SmoothedEstimator(grid=nodes, rule=options.rule, kernel=options.kernel)
    return estimator.fit_prepared(screened, nodes[:1])

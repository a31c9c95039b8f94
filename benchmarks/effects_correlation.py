"""Additive components with correlated covariates: unweighted and weighted marginal integration.

python benchmarks/effects_correlation.py [replications]
"""

import warnings
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
from common import parse_replication_count, print_table
from effects_coverage import COMPONENT_HEADERS, measure_component
from local_designs import DESIGNS, draw_normal_covariates

# No public option disables the support weights.
SUPPORT_FUNCTION = "survquant.estimators.local.integration._compute_support"


def compute_equal_weights(variances, group_weights, settings):
    """Give weight one to every local fit with a finite variance, even outside the support."""
    return np.isfinite(variances) * 1.0


def iter_rows(replication_count):
    for correlation in (0, 0.6, 0.9):
        draw_covariates = partial(draw_normal_covariates, count=2, correlation=correlation)
        design = replace(DESIGNS["Correlation 0.6"], draw_covariates=draw_covariates)
        with patch(SUPPORT_FUNCTION, compute_equal_weights):
            unweighted = measure_component(design, replication_count)
        yield [correlation, "unweighted", *unweighted]
        yield [correlation, "weighted", *measure_component(design, replication_count)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    headers = ["Correlation", "Integration", *COMPONENT_HEADERS]
    print_table(headers, iter_rows(parse_replication_count(200)))

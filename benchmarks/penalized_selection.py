"""Selection and error on He, Pan, Tan and Zhou's sparse designs: 400 rows, 1,000 columns.

python benchmarks/penalized_selection.py [replications]

A column counts as selected if it is nonzero at any of the 13 levels. The error is the Euclidean
distance from the true coefficients, averaged over the levels; the oracle is `fit` on the ten
columns with nonzero true coefficients.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from common import parse_replication_count, print_table

import survquant as sq

GRID = np.arange(2, 15) / 20
NONZERO_COUNT = 10
# Penalties and cross-validation criteria.
SETTINGS = [("lasso", "check"), ("scad", "check"), ("mcp", "check"), ("lasso", "deviance")]


class Scores(NamedTuple):
    true_positive_rate: float
    false_discovery_rate: float
    error: float
    oracle_error: float


def simulate_sample(design, seed):
    sample = sq.datasets.simulate_linear(
        400, 1000, seed, heteroscedastic=design == "heteroscedastic", nonzero=NONZERO_COUNT
    )
    if design != "uncensored":
        return sample
    noise = np.random.default_rng([seed, 1]).standard_t(2, 400)
    return replace(sample, endog=sample.exog @ sample.location + noise, status=np.ones(400, int))


def compute_scores(sample, **options):
    truth = sample.truth(GRID)
    support = slice(NONZERO_COUNT + 1)
    model = sq.CensoredQuantReg(sample.endog, sample.exog, sample.status)
    params = model.fit_regularized(GRID, **options).params.to_numpy()
    oracle = sq.CensoredQuantReg(sample.endog, sample.exog[:, support], sample.status)
    oracle_params = oracle.fit(GRID).params.to_numpy()
    is_selected = (params[1:] != 0).any(axis=1)
    return Scores(
        true_positive_rate=is_selected[:NONZERO_COUNT].mean(),
        false_discovery_rate=is_selected[NONZERO_COUNT:].sum() / max(is_selected.sum(), 1),
        error=np.linalg.norm(params - truth, axis=0).mean(),
        oracle_error=np.linalg.norm(oracle_params - truth[support], axis=0).mean(),
    )


def iter_rows(replication_count):
    for design in ("homoscedastic", "heteroscedastic", "uncensored"):
        for penalty, criterion in SETTINGS:
            scores = [
                compute_scores(simulate_sample(design, seed), penalty=penalty, criterion=criterion)
                for seed in range(replication_count)
            ]
            mean = Scores(*np.mean(scores, axis=0))
            rates = f"{mean.true_positive_rate:.3f}", f"{mean.false_discovery_rate:.2f}"
            errors = f"{mean.error:.2f}", f"{mean.error / mean.oracle_error:.2f}"
            yield design, penalty, criterion, *rates, *errors


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)  # unidentified estimates are NaN
    headers = ["Design", "Penalty", "Criterion", "TPR", "FDR", "Error", "Error / oracle's"]
    print_table(headers, iter_rows(parse_replication_count(50)))

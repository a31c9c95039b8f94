"""Coverage of `refit()` at the median, with and without its allowance for the selection.

python benchmarks/penalized_coverage.py [replications]

There are 400 rows and 300 controls. The treatment is unpenalized, and its effect is 0.5. The false
coverage rate is the mean fraction of the selected controls whose 95% interval misses the truth.
"""

import warnings
from typing import NamedTuple

import numpy as np
from common import parse_replication_count, print_table

import survquant as sq

ROW_COUNT = 400
CONTROL_COUNT = 300
CLUSTER_SIZE = 4
EFFECT = 0.5
# Controls from this index on have effects below 0.002, and count as noise.
FIRST_NOISE_INDEX = 20
SETTINGS = [
    ("confounded", "lasso"),
    ("confounded", "mcp"),
    ("binary treatment", "lasso"),
    ("dependent censoring", "lasso"),
    ("left-censored at a limit", "lasso"),
    ("clusters and weights", "lasso"),
    ("ten strong controls", "lasso"),
]


class Scores(NamedTuple):
    error: float
    is_covered: bool
    false_coverage_rate: float
    significant_noise_count: int
    prediction_coverage: float


def simulate_normals(rng, column_count, groups):
    """Return columns with correlation 0.5 ** |j - k|, and 0.5 within any clusters."""
    values = rng.standard_normal((ROW_COUNT, column_count))
    if groups is not None:
        values = (values + rng.standard_normal(values.shape)[groups]) / np.sqrt(2)
    for j in range(1, column_count):
        values[:, j] = 0.5 * values[:, j - 1] + np.sqrt(0.75) * values[:, j]
    return values


def simulate_model(design, seed):
    """Return a model whose controls predict the treatment strongly, and its coefficients."""
    rng = np.random.default_rng(seed)
    options = {}
    if design == "clusters and weights":
        options["groups"] = np.arange(ROW_COUNT) // CLUSTER_SIZE
        options["weights"] = rng.uniform(0.5, 2, ROW_COUNT)
    controls, treatment_noise, noise = (
        simulate_normals(rng, count, options.get("groups")) for count in (CONTROL_COUNT, 1, 1)
    )
    loadings = 1 / np.arange(1, CONTROL_COUNT + 1) ** 2
    treatment = 2 * controls @ loadings + treatment_noise[:, 0]
    if design == "binary treatment":
        treatment = treatment > 0
    truth = np.r_[0, EFFECT, 0.45 * loadings]
    if design == "ten strong controls":
        truth[12:22] += 0.5
    exog = np.c_[np.ones(ROW_COUNT), treatment, controls]
    latent = exog @ truth + noise[:, 0]
    if design == "left-censored at a limit":
        return sq.CensoredQuantReg(latent.clip(-1), exog, side="left", limit=-1), truth
    censoring = rng.normal(2.2, 2, ROW_COUNT)
    if design == "dependent censoring":
        censoring = rng.normal(1.5 + 0.5 * treatment + controls[:, 1] + controls[:, 4], 1)
    endog = np.minimum(latent, censoring)
    return sq.CensoredQuantReg(endog, exog, latent <= censoring, **options), truth


def compute_scores(refit, model, truth, new_exog):
    columns = np.array([model.exog_names.index(name) for name in refit.model.exog_names])
    lower, upper = refit.conf_int().T
    is_covered = (lower <= truth[columns]) & (truth[columns] <= upper)
    lower, upper = refit.get_prediction(new_exog).conf_int().T
    return Scores(
        error=refit.params[1] - EFFECT,
        is_covered=is_covered[1],
        false_coverage_rate=np.sum(~is_covered[2:]) / max(len(columns) - 2, 1),
        significant_noise_count=np.sum(refit.pvalues[columns >= 2 + FIRST_NOISE_INDEX] < 0.05),
        prediction_coverage=np.mean((lower <= new_exog @ truth) & (new_exog @ truth <= upper)),
    )


def iter_rows(replication_count):
    for design, penalty in SETTINGS:
        scores = []
        for seed in range(replication_count):
            model, truth = simulate_model(design, seed)
            new_exog = simulate_model(design, [seed, 1])[0].exog
            results = model.fit_regularized(penalty=penalty, unpenalized=[1])
            refits = [results.refit(adjust=adjust) for adjust in (True, False)]
            scores.append([compute_scores(refit, model, truth, new_exog) for refit in refits])
        adjusted, unadjusted = np.mean(scores, axis=0)
        pairs = zip(adjusted, unadjusted, strict=True)
        yield design, penalty, *(f"{first:.2f} ({second:.2f})" for first, second in pairs)


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    headers = ["Design", "Penalty", "Treatment bias", "Treatment coverage", "False coverage rate"]
    headers += ["Significant noise columns", "Prediction coverage"]
    print_table(headers, iter_rows(parse_replication_count(200)))

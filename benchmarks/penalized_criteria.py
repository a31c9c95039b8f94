"""The check criterion against the marginal one, when censoring does or does not depend on x.

python benchmarks/penalized_criteria.py [replications]

Both cross-validate the lasso at the median. The score's bias is relative to the score of the same
fits with the true censoring points as `limit`. The error ratio compares the Euclidean errors of the
slopes, and its standard error is in parentheses.
"""

import warnings

import numpy as np
from common import parse_replication_count, print_table

import survquant as sq

SHAPES = [(400, 100), (3000, 30)]
SLOPES = [1, -0.8, 0.6, 0.5, -0.4, 0.3]
# The censoring point, from the true median, a covariate without an effect, and standard noise.
CENSORING = {
    "independent": lambda median, other, noise: 1 + 2 * noise,
    "by another covariate": lambda median, other, noise: 1 + 2 * other + 0.5 * noise,
    "near the median": lambda median, other, noise: median + 0.2 + 0.3 * noise,
    "near twice the median": lambda median, other, noise: 2 * median + 0.5 * noise,
    "only of high medians": lambda median, other, noise: np.where(
        median > 0, median - 1.2 + 0.5 * noise, 9
    ),
}


def compute_scores(design, row_count, column_count, seed):
    """Return the error and the relative score bias of each criterion."""
    rng = np.random.default_rng(seed)
    exog = np.c_[np.ones(row_count), rng.standard_normal((row_count, column_count))]
    slopes = np.r_[SLOPES, np.zeros(column_count - len(SLOPES))]
    median = exog[:, 1:] @ slopes
    latent = median + rng.standard_normal(row_count)
    censoring = CENSORING[design](median, exog[:, -1], rng.standard_normal(row_count))
    endog = np.minimum(latent, censoring)
    model = sq.CensoredQuantReg(endog, exog, latent <= censoring)
    known_model = sq.CensoredQuantReg(endog, exog, limit=censoring)
    scores = []
    for criterion in ("check", "marginal-check"):
        results = model.fit_regularized(criterion=criterion)
        known_score = known_model.fit_regularized(alpha=[results.alpha]).cv_path.score[0]
        error = np.linalg.norm(results.params[1:] - slopes)
        scores.append([error, results.cv_path.score.min() / known_score - 1])
    return scores


def iter_rows(replication_count):
    for shape in SHAPES:
        for design in CENSORING:
            scores = [compute_scores(design, *shape, seed) for seed in range(replication_count)]
            (errors, marginal_errors), biases = np.transpose(scores)
            ratio = errors.mean() / marginal_errors.mean()
            ratio_se = np.std(errors - ratio * marginal_errors) / marginal_errors.mean()
            ratio_se /= np.sqrt(replication_count)
            cells = (f"{bias:.1%}" for bias in biases.mean(axis=1))
            yield "{:,} x {}".format(*shape), design, *cells, f"{ratio:.3f} ({ratio_se:.3f})"


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    headers = ["Size", "Censoring", "Score bias", "Marginal score bias", "Error / marginal's"]
    print_table(headers, iter_rows(parse_replication_count(30)))

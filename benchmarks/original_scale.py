"""The coverage of effects on the original scale, and of the intervals of `plot_survival`.

python benchmarks/original_scale.py {effects,survival}
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import compute_coverage, print_table
from scipy import optimize, special

import survquant as sq

ROW_COUNT = 500
REPLICATION_COUNT = 300
DRAW_COUNT = 200
FOLLOW_UP_END = 5.0
LEVEL = 0.25
SURVIVAL_PROBABILITIES = np.array([0.97, 0.9, 0.75, 0.5, 0.3, 0.2])
NEW_DATA = {"x": [0.2, 0.5, 0.9], "arm": [0, 1, 0]}
X_GRID = (np.arange(1000) + 0.5) / 1000


def compute_quantile(q, x, arm):
    return np.exp(0.5 * x + 0.3 * arm + (0.6 + 0.3 * x) * special.ndtri(q))


def compute_marginal_quantile(arm):
    def compute_error(value):
        return (
            special.ndtr((value - 0.5 * X_GRID - 0.3 * arm) / (0.6 + 0.3 * X_GRID)).mean() - LEVEL
        )

    return np.exp(optimize.brentq(compute_error, -5, 5))


def simulate_model(seed):
    """Return a model of a sample in which 37% of the times are censored."""
    rng = np.random.default_rng(seed)
    x, rank, censoring = rng.random((3, ROW_COUNT))
    arm = rng.integers(2, size=ROW_COUNT)
    latent = compute_quantile(rank, x, arm)
    censoring *= FOLLOW_UP_END
    data = {"time": np.minimum(latent, censoring), "d": latent <= censoring, "x": x, "arm": arm}
    return sq.CensoredQuantReg.from_formula("Surv(np.log(time), d) ~ x + arm", pd.DataFrame(data))


def iter_fits(seed):
    """Yield the results with analytic standard errors, and with the bootstrap."""
    results = simulate_model(seed).fit(LEVEL)
    yield results
    yield results.bootstrap(DRAW_COUNT, n_jobs=1)


def cover_effects(seed):
    """Return the (methods, effects) indicators that an interval contains the truth."""
    means = compute_quantile(LEVEL, X_GRID[:, None], np.arange(2)).mean(axis=0)
    truth = [
        means.mean() * (0.5 + 0.3 * special.ndtri(LEVEL)),
        means[1] - means[0],
        compute_quantile(LEVEL, 0.9, np.arange(2)).mean() - means.mean(),
        compute_marginal_quantile(1) - compute_marginal_quantile(0),
    ]
    analytic, bootstrap = iter_fits(seed)
    frames = [
        frame
        for results in (analytic, bootstrap)
        for frame in (
            results.average_derivative(scale="original").summary_frame(),
            results.additive({"x": [0.9]}, scale="original").summary_frame("x"),
        )
    ]
    treatment = analytic.model.estimate_treatment_effect("arm", LEVEL, scale="original")
    frame = pd.concat([*frames[:2], treatment.summary_frame(), *frames[2:]])
    indicators = compute_coverage(frame.ci_lower, frame.ci_upper, np.r_[truth, truth[:-1]])
    return np.r_[indicators, np.nan].reshape(2, -1)  # the treatment effect's bootstrap is slow


def cover_survival(seed):
    """Return the (methods, rows, probabilities) indicators, as for `cover_effects`."""
    indicators = []
    for results in iter_fits(seed):
        matrix, _ = results.model.sample.build_rows(NEW_DATA)
        times = compute_quantile(1 - SURVIVAL_PROBABILITIES, matrix[:, 1:2], matrix[:, 2:])
        intervals = results._compute_survival_intervals(matrix, np.log(times).ravel(), 0.05)
        own_intervals = np.einsum("iijk->kij", intervals.reshape(len(matrix), *times.shape, 2))
        indicators.append(compute_coverage(*own_intervals, SURVIVAL_PROBABILITIES))
    return indicators


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    warnings.filterwarnings("ignore", "Mean of empty slice")
    seeds = range(REPLICATION_COUNT)
    if sys.argv[1] == "effects":
        headers = ["Derivative", "Contrast", "Additive component", "Treatment effect"]
        coverage = np.nanmean(list(map(cover_effects, seeds)), axis=0)
    else:
        headers = [f"Survival {probability:g}" for probability in SURVIVAL_PROBABILITIES]
        coverage = np.nanmean(list(map(cover_survival, seeds)), axis=(0, 2))
    cells = [["-" if np.isnan(value) else f"{value:.1%}" for value in row] for row in coverage]
    print_table(["Std. errors", *headers], [["Analytic", *cells[0]], ["Bootstrap", *cells[1]]])

"""Designs with a known quantile, for the coverage of the local model and its effects.

A quantile function takes a DataFrame `x` of covariates and the normal quantile `z` of the level.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import survquant as sq

CLUSTER_SIZE = 5


@dataclass(frozen=True)
class Design:
    draw_covariates: Callable  # (rng, row_count) -> dict of columns
    compute_quantile: Callable  # (x, z) -> the outcome's quantile
    draw_limits: Callable  # (rng, x) -> censoring limits
    row_count: int = 500
    q: float = 0.5
    transform_outcome: Callable = np.asarray  # applied after censoring
    model_options: frozendict = frozendict()

    def draw_points(self, point_count, seed=12345):
        return pd.DataFrame(self.draw_covariates(np.random.default_rng(seed), point_count))

    def compute_truth(self, points):
        return np.asarray(self.compute_quantile(points, special.ndtri(self.q)))

    def simulate_sample(self, seed):
        """Return the formula and the data of one replication."""
        rng = np.random.default_rng(seed)
        x = pd.DataFrame(self.draw_covariates(rng, self.row_count))
        noise = rng.standard_normal(self.row_count)
        cluster_columns = {}
        if "groups" in self.model_options:  # a cluster shares x1 and half the noise variance
            cluster_ids = np.arange(self.row_count) // CLUSTER_SIZE
            cluster_columns["cluster"] = cluster_ids
            noise = (noise + rng.standard_normal(self.row_count)[cluster_ids]) / 2**0.5
            x["x1"] = x.x1[cluster_ids].to_numpy()
        latent = self.compute_quantile(x, noise)
        limits = self.draw_limits(rng, x)
        sign = -1 if self.model_options.get("side") == "left" else 1
        is_uncensored = sign * latent <= sign * limits
        outcome = self.transform_outcome(np.where(is_uncensored, latent, limits))
        data = x.assign(y=outcome, d=is_uncensored, **cluster_columns)
        if "weights" in self.model_options:  # positive noise is sampled with probability 1/3
            is_sampled = (noise <= 0) | (rng.random(self.row_count) < 1 / 3)
            data = data.assign(weight=1 + 2 * (noise > 0))[is_sampled]
        return f"Surv(y, d) ~ {' + '.join(x)}", data

    def fit_sample(self, seed, **options):
        formula, data = self.simulate_sample(seed)
        return sq.LocalCensoredQuantReg.from_formula(formula, data, **self.model_options).fit(
            self.q, **options
        )


def draw_uniform_covariates(rng, row_count, count=2):
    return {f"x{j + 1}": rng.uniform(-1, 1, row_count) for j in range(count)}


def draw_normal_covariates(rng, row_count, count, correlation=0.0):
    common = rng.standard_normal(row_count)
    independent = rng.standard_normal((count, row_count))
    columns = correlation**0.5 * common + (1 - correlation) ** 0.5 * independent
    return {f"x{j + 1}": column for j, column in enumerate(columns)}


def draw_skewed_covariates(rng, row_count):
    return {"x1": rng.lognormal(size=row_count), "x2": rng.exponential(size=row_count)}


def draw_integer_covariates(rng, row_count):
    return {"x1": rng.poisson(1.0, row_count), "x2": rng.integers(20, 60, row_count)}


def draw_mixed_covariates(rng, row_count):
    arm = rng.integers(2, size=row_count)
    site = rng.choice(list("abc"), row_count, p=[0.6, 0.3, 0.1])
    return {"x1": rng.uniform(-1, 1, row_count), "arm": arm, "site": site}


def draw_gbsg2_covariates(rng, row_count):
    """Resample five skewed or tied covariates and two factors from the gbsg2 data."""
    rows = sq.datasets.load("gbsg2").sample(row_count, replace=True, random_state=rng)
    columns = {
        "x1": (rows.age - 53) / 10,
        "x2": np.log(rows.pnodes),
        "x3": rows.tsize,
        "x4": np.log1p(rows.progrec),
        "x5": np.log1p(rows.estrec),
        "arm": (rows.horTh == "yes").astype(int),
        "site": rows.tgrade.map({"II": "a", "III": "b", "I": "c"}),
    }
    return {name: np.asarray(column) for name, column in columns.items()}


def draw_exponential_limits(rng, x, rate=0.17, follow_up=np.inf):
    return rng.exponential(np.exp(-0.7 * np.tanh(x.x1)) / rate).clip(max=follow_up)


def compute_wave_quantile(x, z):
    return sq.datasets.wave_quantile(x.x1, x.get("x2", 0), special.ndtr(z))


def compute_interaction_quantile(x, z):
    return compute_wave_quantile(x, z) + x.arm * (0.5 - 0.8 * x.x1) + 0.4 * (x.site == "c")


def compute_additive_quantile(x, z):
    return 4 + np.sin(x.x1) + 0.15 * x.x2**2 + 0.3 * x.iloc[:, 1:].sum(axis=1) + 0.6 * z


def compute_recurrence_quantile(x, z):
    risk = 0.5 * x.x2 + 0.005 * x.x3 - 0.12 * x.x4 + 0.06 * x.x1**2 + 0.2 * (x.site == "b")
    return 7.7 - risk + 0.3 * x.arm + 0.95 * z


WAVE = Design(draw_uniform_covariates, compute_wave_quantile, draw_exponential_limits)
UNIVARIATE_WAVE = replace(WAVE, draw_covariates=partial(draw_uniform_covariates, count=1))
ADDITIVE = Design(
    partial(draw_normal_covariates, count=2, correlation=0.6),
    compute_additive_quantile,
    partial(draw_exponential_limits, rate=0.08),
)
DESIGNS = {
    "One covariate": UNIVARIATE_WAVE,
    "Two covariates": WAVE,
    "Level 0.1": replace(WAVE, q=0.1),
    "Level 0.9": replace(WAVE, q=0.9),
    "100 rows": replace(UNIVARIATE_WAVE, row_count=100),
    "Heavy censoring": replace(
        WAVE,
        draw_limits=partial(draw_exponential_limits, rate=0.5, follow_up=3.2),
        row_count=1000,
        q=0.25,
    ),
    "Low noise": replace(WAVE, compute_quantile=lambda x, z: compute_wave_quantile(x, z / 5)),
    "Skewed covariates": Design(
        draw_skewed_covariates,
        lambda x, z: 2 + np.log1p(x.x1) + 0.3 * x.x2 + 0.5 * z,
        partial(draw_exponential_limits, rate=0.08),
    ),
    "Factors": Design(
        draw_mixed_covariates,
        compute_interaction_quantile,
        lambda rng, x: rng.exponential(9 - 5.5 * x.arm),
        row_count=800,
    ),
    "Whole weeks, counts": Design(
        draw_integer_covariates,
        lambda x, z: np.exp(2.8 - 0.15 * x.x1 + 0.01 * (x.x2 - 40) + 0.6 * z),
        lambda rng, x: rng.uniform(5, 80, len(x)).clip(max=52),
        transform_outcome=np.round,
    ),
    "Correlation 0.6": ADDITIVE,
    "Four covariates": replace(
        ADDITIVE, draw_covariates=partial(draw_normal_covariates, count=4), row_count=1000
    ),
    "Five, correlation 0.3": replace(
        ADDITIVE,
        draw_covariates=partial(draw_normal_covariates, count=5, correlation=0.3),
        row_count=1000,
    ),
    "gbsg2's covariates": Design(
        draw_gbsg2_covariates,
        compute_recurrence_quantile,
        lambda rng, x: np.log(rng.triangular(0, 1800, 2700, len(x))),
        row_count=700,
        q=0.25,
    ),
    "Left-censored at a limit": replace(
        WAVE,
        draw_limits=lambda rng, x: np.full(len(x), 1.7),
        q=0.75,
        model_options=frozendict(side="left"),
    ),
    "Clusters": replace(WAVE, row_count=1000, model_options=frozendict(groups="cluster")),
    "Sampling weights": replace(WAVE, row_count=1000, model_options=frozendict(weights="weight")),
}

"""Coverage and speed of marginal quantiles, treatment effects and decompositions.

python benchmarks/marginal.py coverage [replications] [substring of a design]
python benchmarks/marginal.py speed
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import (
    compute_coverage,
    is_band_covering,
    measure_scaling,
    print_table,
)

import survquant as sq

POPULATION_SIZE = 1_000_000  # rows from which the true quantiles are computed
CLUSTER_SIZE = 25
SPEED_ROW_COUNTS = (1000, 20_000, 200_000)
SPEED_LEVELS = (0.1, 0.25, 0.4)
COVERAGE_HEADERS = [
    "Design", "Censored", "Reported", "Effect", "Treated arm", "Composition", "Structure", "Bands",
]  # fmt: skip


@dataclass(frozen=True)
class Design:
    """A treatment that depends on x1, and changes the outcome's location and scale."""

    levels: tuple[float, ...] = (0.1, 0.25, 0.4)
    row_count: int = 1000
    covariate_count: int = 2
    follow_up: float = 2.4
    curvature: float = 0.0  # of the true quantiles in x1, which the model omits
    is_skewed: bool = False
    outcome: str = "random"
    has_weights: bool = False
    has_clusters: bool = False

    def simulate(self, seed, row_count):
        """Return the data, and the two potential outcomes."""
        rng = np.random.default_rng(seed)
        x1, noise, assignment, censoring_noise = rng.standard_normal((4, row_count))
        cluster = np.arange(row_count) // CLUSTER_SIZE
        if self.has_clusters:
            noise = 0.6 * rng.standard_normal(cluster[-1] + 1)[cluster] + 0.8 * noise
            assignment = rng.standard_normal(cluster[-1] + 1)[cluster]
        if self.is_skewed:
            noise = (np.exp(0.7 * noise) - 1) / 0.8
        others = rng.uniform(size=(self.covariate_count - 1, row_count))
        location = 1 + 0.8 * x1 + 0.6 * others[0] + 0.3 * (others[1:] - 0.5).sum(axis=0)
        location += self.curvature * (x1**2 - 1)
        scale = 0.5 + 0.3 * others[0] + self.curvature * np.abs(x1)
        potential = np.array([location + 0.5 * arm + (scale + 0.3 * arm) * noise for arm in (0, 1)])
        if self.outcome == "cause":  # a competing event precludes the one of interest
            has_competing_event = rng.uniform(size=row_count) < 0.25
            competing_times = rng.normal(1.5, 1, row_count)
            potential[:, has_competing_event] = np.inf
        treated = (0.7 * x1 > assignment).astype(int)
        latent = np.where(treated, potential[1], potential[0])
        censoring = np.minimum(
            self.follow_up, self.follow_up - 0.2 + 0.5 * x1 + 1.2 * censoring_noise
        )
        data = pd.DataFrame({f"x{j + 2}": column for j, column in enumerate(others)})
        data = data.assign(x1=x1, treated=treated, cluster=cluster, latent=latent)
        data["weight"] = rng.lognormal(0, 0.6, row_count)
        data["entry"] = np.where(rng.uniform(size=row_count) < 0.3, -np.inf, 0)
        data["entry"] += rng.normal(0, 1, row_count)
        if self.outcome == "cause":
            latent = np.where(has_competing_event, competing_times, latent)
        data["y"] = np.minimum(latent, censoring)
        data["d"] = 1 * (latent <= censoring)
        if self.outcome == "cause":
            data["d"] *= 1 + has_competing_event
        if self.outcome == "interval":
            start = rng.uniform(-0.8, 0, row_count)
            lower = np.floor((latent - start) / 0.8) * 0.8 + start
            data["lower"] = np.where(lower < -1, -np.inf, np.minimum(lower, start + 4))
            data["upper"] = np.where(lower > 3.1, np.inf, np.maximum(lower, start - 1.6) + 0.8)
        return data, potential

    def build_model(self, data, *, has_treatment=True):
        terms = " + ".join(f"x{j + 1}" for j in range(self.covariate_count))
        response, options = {
            "random": ("Surv(y, d)", {}),
            "left limit": ("np.maximum(latent, 1)", {"side": "left", "limit": 1}),
            "two limits": ("np.clip(latent, 0.5, 2.5)", {"limit": (0.5, 2.5)}),
            "entry": ("Surv(entry, y, d)", {}),
            "cause": ("Surv(y, d)", {"cause": 1}),
            "interval": ('Surv(lower, upper, type="interval")', {}),
        }[self.outcome]
        return sq.CensoredQuantReg.from_formula(
            f"{response} ~ {'treated + ' * has_treatment}{terms}",
            data,
            weights="weight" if self.has_weights else None,
            groups="cluster" if self.has_clusters else None,
            **options,
        )

    def compute_truth(self):
        """Return the effect, the treated quantile, the composition and the structure."""
        data, potential = self.simulate(0, POPULATION_SIZE)
        is_used = (data.y > data.entry).to_numpy() | (self.outcome != "entry")
        if self.outcome == "entry":  # the survivors' covariates, with outcomes drawn again
            scale = 0.5 + 0.3 * data.x2.to_numpy()
            location = (1 + 0.8 * data.x1 + 0.6 * data.x2).to_numpy()
            noise = np.random.default_rng(1).standard_normal(POPULATION_SIZE)
            potential = np.array([location + a / 2 + (scale + 0.3 * a) * noise for a in (0, 1)])
        is_treated = data.treated.to_numpy() == 1
        control, treated, first, counterfactual, second = (
            np.quantile(potential[arm, is_used & rows], self.levels, method="inverted_cdf")
            for arm, rows in [
                (0, True), (1, True), (0, ~is_treated), (0, is_treated), (1, is_treated),
            ]
        )  # fmt: skip
        return np.array(
            [treated - control, treated, counterfactual - first, second - counterfactual]
        )


DESIGNS = {
    "Linear": Design(),
    "200 rows": Design(row_count=200),
    "10 covariates": Design(covariate_count=10),
    "20 covariates": Design(covariate_count=20),
    "Heavy censoring": Design(levels=(0.05, 0.1, 0.15), follow_up=1.0),
    "Skewed errors": Design(is_skewed=True),
    "Omitted curvature": Design(curvature=0.1),
    "Strong curvature": Design(curvature=0.4),
    "Weights": Design(has_weights=True),
    "40 clusters": Design(has_clusters=True),
    "Left limit": Design(levels=(0.6, 0.75, 0.9), outcome="left limit"),
    "Two limits": Design(levels=(0.35, 0.45, 0.55), outcome="two limits"),
    "Intervals": Design(outcome="interval"),
    "Delayed entry": Design(outcome="entry"),
    "Competing risks": Design(levels=(0.1, 0.2, 0.3), outcome="cause"),
}


def measure_coverage(name, replication_count):
    """Return a row whose cells have the mean and the lowest coverage, and the largest bias / SD."""
    design = DESIGNS[name]
    truth = design.compute_truth()
    tables, bands = [], []
    for seed in range(1, replication_count + 1):
        data, _ = design.simulate(seed, design.row_count)
        model = design.build_model(data)
        effect = model.estimate_treatment_effect("treated", design.levels)
        gap = design.build_model(data, has_treatment=False).decompose_gap("treated", design.levels)
        frame = pd.concat([item.summary_frame() for item in (effect, effect.quantiles, gap)])
        columns = frame.set_index("term")[["estimate", "ci_lower", "ci_upper"]]
        terms = ["treated", "treated = 1", "composition", "structure"]
        tables.append([columns.loc[term].to_numpy() for term in terms])
        band = effect.conf_band("treated")
        bands.append(is_band_covering(band.lower, band.upper, truth[0]))
    estimates, lower, upper = np.moveaxis(tables, -1, 0)
    biases = np.abs(np.nanmean(estimates, axis=0) - truth) / np.nanstd(estimates, axis=0)
    coverage = np.nanmean(compute_coverage(lower, upper, truth), axis=0)
    cells = [
        f"{np.nanmean(covered):.2f} ({np.nanmin(covered):.2f}), {np.nanmax(bias):.2f}"
        for covered, bias in zip(coverage, biases, strict=True)
    ]
    reported = np.mean(~np.isnan(estimates[:, 0]))
    return [
        name,
        f"{1 - model.status.mean():.0%}",
        f"{reported:.0%}",
        *cells,
        f"{np.mean(bands):.2f}",
    ]


def measure_speed():
    design = Design(covariate_count=4)
    samples = [design.simulate(1, row_count)[0] for row_count in SPEED_ROW_COUNTS]
    calls = {
        "estimate_marginal_quantiles": lambda data: design.build_model(
            data
        ).estimate_marginal_quantiles(SPEED_LEVELS),
        "estimate_treatment_effect": lambda data: design.build_model(
            data
        ).estimate_treatment_effect("treated", SPEED_LEVELS),
        "decompose_gap": lambda data: design.build_model(data, has_treatment=False).decompose_gap(
            "treated", SPEED_LEVELS
        ),
    }
    for name, call in calls.items():
        jobs = [lambda call=call, data=data: call(data) for data in samples]
        yield [f"`{name}`", *measure_scaling(jobs, rounds=2)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    mode, *arguments = sys.argv[1:] or ["speed"]
    if mode == "speed":
        sizes = [f"{row_count:,} rows" for row_count in SPEED_ROW_COUNTS]
        print_table(["Three levels, five covariates", *sizes, "Last ratio"], measure_speed())
    else:
        replication_count = int(arguments[0]) if arguments else 200
        names = [name for name in DESIGNS if "".join(arguments[1:]) in name]
        print_table(COVERAGE_HEADERS, (measure_coverage(name, replication_count) for name in names))

"""Local polynomial quantiles, from a martingale equation or inverse probability weights."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.core.validation import validate_choice, validate_integer
from survquant.core.whitening import compute_whitening_matrix
from survquant.data.sample import Sample
from survquant.estimators.base import Estimator
from survquant.estimators.local.cross_validation import choose_window_multiplier
from survquant.estimators.local.defaults import choose_parameters
from survquant.estimators.local.fit import LocalFit
from survquant.estimators.local.level import IPCW, MARTINGALE, LocalLevel
from survquant.estimators.local.pilot import Pilot
from survquant.estimators.local.settings import LocalSettings
from survquant.estimators.local.smoother import ContrastTerms, Smoother
from survquant.estimators.local.span import choose_adaptive_multiplier
from survquant.smoothing.covariates import LocalCovariates
from survquant.smoothing.settings import KERNELS, WindowOptions, validate_span
from survquant.survival.censoring import CensoringModel
from survquant.survival.strata import Stratification


@dataclass(frozen=True, kw_only=True)
class LocalEstimator(Estimator[LocalFit]):
    """What the local estimators share. `LocalCensoredQuantReg.fit` documents the options."""

    fit_class = LocalFit

    degree: int | None = None
    span: float | str | None = None
    bandwidth: Any = None
    kernel: str = "epanechnikov"
    censoring_degree: int = 1
    censoring_span: float | None = None
    censoring_bandwidth: Any = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if self.degree is not None:
            validate_integer("degree", self.degree, minimum=0)
        validate_integer("censoring_degree", self.censoring_degree, minimum=0)
        validate_span("span", self.span, self.bandwidth, allow_cv=True)
        validate_span("censoring_span", self.censoring_span, self.censoring_bandwidth)
        validate_choice("kernel", self.kernel, KERNELS)

    @property
    def description(self) -> str:
        return f"The local model (method={self.name!r})"

    def fit_prepared(self, sample: Sample, levels: Array) -> LocalFit:
        covariates = LocalCovariates(sample)
        _validate_plain_terms(covariates)
        _validate_variation(covariates)
        half_widths = covariates.standardize_bandwidth("bandwidth", self.bandwidth)
        options = WindowOptions(self.degree, self.span, half_widths, self.kernel)
        censoring_options = WindowOptions(
            self.censoring_degree,
            self.censoring_span,
            covariates.standardize_bandwidth("censoring_bandwidth", self.censoring_bandwidth),
            self.kernel,
        )
        settings = LocalSettings()
        censoring = CensoringModel(
            Stratification.from_covariates(
                covariates, censoring_options, settings, pools_small_cells=True
            )
        )
        local_levels = [
            LocalLevel(
                method=self.name,
                censoring=censoring,
                options=options,
                settings=settings,
                working_level=level,
                n_jobs=self.n_jobs,
            )
            for level in levels.tolist()
        ]
        return LocalFit(
            estimator=self,
            sample=sample,
            working_levels=levels,
            local_levels=list(map(_resolve_level, local_levels)),
        )


@dataclass(frozen=True, kw_only=True)
class MartingaleEstimator(LocalEstimator):
    """Peng and Huang's martingale equation, with kernel weights."""

    name = MARTINGALE


@dataclass(frozen=True, kw_only=True)
class InverseWeightEstimator(LocalEstimator):
    """Kong, Linton and Xia's estimator, with inverse probability of censoring weights."""

    name = IPCW


LOCAL_ESTIMATORS = frozendict(
    {estimator.name: estimator for estimator in (MartingaleEstimator, InverseWeightEstimator)}
)


def _resolve_level(level: LocalLevel) -> LocalLevel:
    """Select the identified rows, and then choose the window size from them."""
    if not level.has_exact_weights:
        level = replace(level, pilot=_fit_pilot(level))
    if level.has_adaptive_span:
        return replace(level, window_multiplier=choose_adaptive_multiplier(level))
    if level.options.span == "cv" and level.covariates.continuous_count:
        multiplier = choose_window_multiplier(level)
        return replace(level, window_multiplier=multiplier, smoothing_by_degree={})
    return level


def _fit_pilot(level: LocalLevel) -> Pilot:
    """Solve the local linear martingale equation above the level, in the windows of a curve."""
    settings = level.settings
    q = level.working_level
    parameters = choose_parameters(level, settings.curve_degree, degree_is_fixed=False)
    linear_terms = [term for term in parameters.monomials if len(term) <= 1]
    linear = Smoother.from_parameters(
        replace(level, method=MARTINGALE), parameters._replace(monomials=linear_terms)
    )
    pilot_level = q + min(settings.pilot_level_margin, (1 - q) / 2)
    smoother = replace(linear, level=replace(linear.level, working_level=pilot_level))
    smoother = smoother.coarsen_levels()
    points = smoother.window_rule.covariates.T
    row_budget = smoother.scale_row_budget(settings.pilot_visits_per_row)
    windows, _ = smoother.window_rule.cover_points(points, row_budget)
    no_terms = ContrastTerms.from_loadings(np.zeros(0, int), np.zeros((0, len(linear_terms))))
    return Pilot(windows.centers, smoother.solve(windows, no_terms).solutions.coefficients)


def _validate_plain_terms(covariates: LocalCovariates) -> None:
    """Reject powers, splines and interactions, which cannot vary with the other terms fixed."""
    design = covariates.sample.design
    raw_covariates = design.get_covariates(covariates.sample.exog)
    terms = [term for term in design.terms if term.variables]
    main_effects = {term.variables[0] for term in terms if len(term.variables) == 1}
    continuous = [term for term in terms if term.start in covariates.continuous_columns]
    term_counts = Counter(term.variables for term in continuous)
    for term in reversed(terms):
        if any(np.ndim(raw_covariates[name]) == 2 for name in term.variables):
            continue
        is_basis = term in continuous and term.stop > term.start + 1
        if len(term.variables) > 1:
            is_redundant = main_effects >= set(term.variables)
        else:
            is_redundant = term in continuous and term_counts[term.variables] > 1
        if is_basis or is_redundant:
            raise ValueError(
                "The local model estimates curvature and interactions itself, so list each "
                f"covariate once: write {' + '.join(term.variables)} and leave out {term.name}."
            )


def _validate_variation(covariates: LocalCovariates) -> None:
    """Require an outcome that varies, and a linear fit in the covariates that is identified."""
    sample = covariates.sample
    names = ["the constant", *covariates.variable_names]
    if np.ptp(sample.endog) == 0:
        value = sample.reflect_values(sample.endog[0])
        raise ValueError(f"{sample.endog_name} is {value:g} in every row used.")
    if (event_count := sample.status.sum()) < len(names):
        raise ValueError(
            f"There are only {event_count} events in {sample.nobs} rows, too few for a linear fit "
            f"in {format_list(names[1:])}. Use fewer covariates."
        )
    exog = np.c_[np.ones(sample.nobs), covariates.points]
    compute_whitening_matrix(exog, sample.weights, 0, names)  # raises if columns are collinear

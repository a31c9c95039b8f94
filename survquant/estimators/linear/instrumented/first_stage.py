"""The regressions of the endogenous variables on the instruments and the exogenous regressors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from survquant.core.typing import Array
from survquant.core.whitening import CollinearityError, compute_whitening_matrix
from survquant.data.censoring import RightCensoring
from survquant.data.instruments import InstrumentedDesign, build_first_stage_samples
from survquant.data.sample import Sample
from survquant.estimators.linear.design_weights import Whitening, whiten_sample
from survquant.estimators.linear.instrumented.controls import (
    FIRST_STAGE_LEVELS,
    ControlFunction,
    RankFunction,
)
from survquant.estimators.linear.instrumented.strength import InstrumentStrength, LeastSquaresFit
from survquant.estimators.linear.instrumented.transform import (
    IDENTITY,
    MAX_MISFIT,
    ScoreTransform,
    compute_misfit,
)
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.analytic import AnalyticInference
from survquant.inference.base import Inference


@dataclass(frozen=True, eq=False)
class FirstStage:
    """The quantile and least squares regressions of each endogenous variable."""

    design: InstrumentedDesign
    quantile_inferences: list[Inference]  # whose statistics are the quantile fits
    control_function: ControlFunction
    strength: InstrumentStrength

    @classmethod
    def from_sample(cls, sample: Sample, design: InstrumentedDesign) -> FirstStage:
        """Fit the first stage on all rows, censored or not."""
        samples = build_first_stage_samples(sample, design)
        exog = samples[0].exog
        endogenous = np.column_stack([item.endog for item in samples])
        _validate_rank(samples[0], endogenous, design)
        whitening = whiten_sample(samples[0])
        fits = [_fit_quantiles(item, whitening) for item in samples]
        transforms, rank_fits = map(list, zip(*map(_choose_transform, fits), strict=True))
        coefficients = np.array([fit.solution for fit in rank_fits])
        function = ControlFunction.from_quantiles(
            coefficients, transforms, exog, endogenous, sample.weights, whitening.matrix
        )
        least_squares = _build_least_squares(fits[0], endogenous, function)
        strength = InstrumentStrength.from_fit(least_squares, design.first_stage_instruments)
        stage = cls(design, [AnalyticInference(fit) for fit in fits], function, strength)
        vars(stage)["rank_fits"] = rank_fits  # fills the cached property
        return stage

    @property
    def quantile_fits(self) -> list[UnpenalizedFit]:
        """The quantile regressions of each variable."""
        return [cast(UnpenalizedFit, item.statistic) for item in self.quantile_inferences]

    @cached_property
    def rank_fits(self) -> list[UnpenalizedFit]:
        """The quantile regressions of each transformed variable. A loaded fit solves them again."""
        transforms = self.control_function.transforms
        return list(map(_fit_transformed, self.quantile_fits, transforms, strict=True))

    @property
    def exog(self) -> Array:
        """The exogenous regressors and the instruments."""
        return self.quantile_fits[0].sample.exog

    @cached_property
    def endogenous(self) -> Array:
        """The (rows, variables) endogenous variables."""
        return np.column_stack([fit.sample.endog for fit in self.quantile_fits])

    @cached_property
    def controls(self) -> Array:
        """The controls of the sample's rows."""
        return self.control_function.compute_controls(self.exog, self.endogenous)

    @cached_property
    def least_squares(self) -> LeastSquaresFit:
        """The least squares regressions."""
        return _build_least_squares(self.quantile_fits[0], self.endogenous, self.control_function)

    def build_refit(self) -> Callable[[Array], list[Array | None]]:
        """Return a function from (draws, rows) weights to each draw's controls, or None."""
        fits = self.rank_fits
        transforms = self.control_function.transforms
        refits = [fit.build_refit(range(len(FIRST_STAGE_LEVELS))) for fit in fits]
        return partial(
            _refit_controls,
            refits,
            transforms,
            self.exog,
            self.endogenous,
            fits[0].whitening_matrix,
        )

    def detach(self) -> FirstStage:
        """Return a copy that holds no row, with its inference precomputed."""
        inferences = [
            inference.detach(fit.detach(fit.sample.remove_rows()))
            for fit, inference in zip(self.quantile_fits, self.quantile_inferences, strict=True)
        ]
        return replace(self, design=self.design.remove_rows(), quantile_inferences=inferences)


def _fit_quantiles(sample: Sample, whitening: Whitening) -> UnpenalizedFit:
    outcome = OutcomeDistribution(sample)
    return SmoothedEstimator().fit_smoothed(outcome, whitening, FIRST_STAGE_LEVELS)


def _fit_transformed(fit: UnpenalizedFit, transform: ScoreTransform) -> UnpenalizedFit:
    if transform.is_identity:
        return fit
    censoring = RightCensoring(transform.convert_values(fit.sample.endog), fit.sample.status)
    return _fit_quantiles(replace(fit.sample, censoring=censoring), fit.whitening)


def _choose_transform(fit: UnpenalizedFit) -> tuple[ScoreTransform, UnpenalizedFit]:
    """Use the variable's normal scores if its own ranks are rejected, and theirs fit better."""
    sample = fit.sample
    whitened = sample.exog @ fit.whitening_matrix

    def measure_misfit(candidate: UnpenalizedFit) -> float:
        rows = sample.exog, candidate.sample.endog
        function = RankFunction.from_quantiles(candidate.solution, *rows, sample.weights)
        scores = function.compute_scores(*rows)
        return compute_misfit(sample, whitened, scores)

    if (misfit := measure_misfit(fit)) > MAX_MISFIT:
        transform = ScoreTransform.from_values(sample.endog, sample.weights)
        if measure_misfit(transformed := _fit_transformed(fit, transform)) < misfit:
            return transform, transformed
    return IDENTITY, fit


def _build_least_squares(
    fit: UnpenalizedFit, endogenous: Array, function: ControlFunction
) -> LeastSquaresFit:
    coefficients = function.mean_coefficients
    residuals = endogenous - fit.sample.exog @ coefficients
    return LeastSquaresFit(fit.sample, coefficients.T, fit.whitening_matrix, residuals)


def _validate_rank(sample: Sample, endogenous: Array, design: InstrumentedDesign) -> None:
    """Require independent exogenous regressors, instruments and endogenous variables."""
    names = [*sample.design.names, *design.endogenous_names]
    if sample.nobs <= 2 * len(names):
        raise ValueError(
            f"With instruments, {len(names)} regressors and instruments need more than "
            f"{2 * len(names)} rows; there are {sample.nobs}."
        )
    instruments = design.first_stage_instruments
    exogenous = [j for j in range(sample.exog.shape[1]) if j not in instruments]
    order = [*exogenous, *instruments, *range(sample.exog.shape[1], len(names))]
    columns = np.c_[sample.exog, endogenous][:, order]
    constant = sample.constant_index
    constant = exogenous.index(constant) if constant in exogenous else None

    def validate_columns(count: int) -> None:
        subset = [names[j] for j in order[:count]]
        compute_whitening_matrix(columns[:, :count], sample.weights, constant, subset)

    try:
        validate_columns(len(names))
    except CollinearityError as error:
        validate_columns(len(exogenous))
        reason = "An endogenous variable must not be a linear function of the other variables"
        try:
            validate_columns(len(exogenous) + len(instruments))
        except CollinearityError:
            reason = "An instrument must vary apart from the regressors and the other instruments"
        raise CollinearityError(f"{reason}: {error}") from None


def _refit_controls(
    refits: list[Callable[[Array], Array]],
    transforms: list[ScoreTransform],
    exog: Array,
    endogenous: Array,
    whitening_matrix: Array,
    weights: Array,
) -> list[Array | None]:
    draws = np.stack([refit(weights) for refit in refits], axis=1)
    return [
        None
        if np.isnan(coefficients).any()
        else ControlFunction.from_quantiles(
            coefficients, transforms, exog, endogenous, draw_weights, whitening_matrix
        ).compute_controls(exog, endogenous)
        for coefficients, draw_weights in zip(draws, weights, strict=True)
    ]

"""The quantiles of one group's conditional distribution, averaged over some covariates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.censoring import Bounds
from survquant.data.groups import Subsample
from survquant.data.transform import Transform
from survquant.effects.marginal.calibration import compute_calibration
from survquant.estimators.linear.distribution.conditional import (
    ConditionalDistribution,
    Estimates,
    Stratum,
    TailSample,
    find_observed_range,
)
from survquant.estimators.linear.distribution.mixture import Linearization, Mixture
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.base import Refit

# Heuristics. A quantile is reported if the probability that may lie on either side of it is below
# this many binomial standard errors of the level, or below the second constant.
_MAX_UNIDENTIFIED_ERRORS = 2
_NEGLIGIBLE_MASS = 0.005
_MIN_ROWS_BEYOND = 2  # heuristic: expected beyond a quantile, which is otherwise an extrapolation
_MAX_DEGENERATE_FRACTION = 0.5  # heuristic: of the density, from levels without standard errors
_MAX_FAILED_LEVEL_FRACTION = 0.5  # heuristic: of a draw's levels


class Population(NamedTuple):
    """The covariates over which a distribution is averaged."""

    name: str
    exog: Array  # with all the columns of the model
    rows: Array | None  # the sample's row from which each derives; None for fixed covariates
    own_rows: Array | slice = slice(None)  # the fitted rows that have this distribution


class Limits(NamedTuple):
    """The range to which quantiles of the right-censored outcome are clipped."""

    # In the fit, they are half a step inside the user's if the outcome is rounded.
    lower: float = -np.inf
    upper: float = np.inf
    recorded_lower: float = -np.inf
    recorded_upper: float = np.inf

    def clip_values(self, latent: Array) -> Array:
        """Return the quantiles of the recorded outcome, given the `latent` ones."""
        is_beyond = [latent <= self.lower, latent >= self.upper]
        return np.select(is_beyond, [self.recorded_lower, self.recorded_upper], latent)


class _Target(NamedTuple):
    """The rows of a population that are combinations of the fitted ones."""

    exog: Array
    strata: dict[Stratum, Array]
    rows: Array | None
    omitted_fraction: float

    def build_mixture(self, estimates: Estimates, sample_weights: Array) -> Mixture:
        weights = np.ones(len(self.exog)) if self.rows is None else sample_weights[self.rows]
        return Mixture(estimates, self.exog, self.strata, weights / (weights.sum() or 1))


class _Solution(NamedTuple):
    values: Array  # NaN where not identified
    linearization: Linearization  # zero there, and at a limit
    has_inference: Array
    diagnostics: list[Diagnostic]


@dataclass(eq=False, kw_only=True)
class MarginalQuantiles:
    """The user's quantiles in some populations, under one conditional distribution."""

    distribution: ConditionalDistribution[UnpenalizedFit]
    subsample: Subsample  # the rows that were fitted
    populations: Sequence[Population]
    weights: Array  # of the whole sample
    levels: Array
    limits: Limits
    transform: Transform  # inverted in the outcomes that diagnostics report

    @property
    def values(self) -> Array:
        """The (populations, levels) quantiles; NaN where they are not identified."""
        values = np.array([solution.values for solution in self._solutions])
        return self._fit.sample.reflect_values(self.limits.clip_values(values))

    @property
    def has_inference(self) -> Array:
        """False for each quantile that lies at a point mass."""
        return np.array([solution.has_inference for solution in self._solutions])

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Why quantiles are not identified."""
        return [item for solution in self._solutions for item in solution.diagnostics]

    def diagnose_calibration(self, groups: Array | None) -> Iterator[Diagnostic]:
        """Yield the quantiles at which the fit contradicts the outcomes of its own rows.

        `groups` are those of the whole sample.
        """
        sample = self._fit.sample
        if sample.censoring.cause is not None:  # a censored row's probability needs every cause
            return
        groups = None if groups is None else groups[self.subsample.rows]
        # The check treats a rounded event as its whole step, so it needs the value without jitter.
        rounded = sample.remove_jitter().endog
        recorded = np.where(sample.status, rounded, sample.endog)
        sample = replace(sample, censoring=replace(sample.censoring, recorded=recorded))
        for population, solution in zip(self.populations, self._solutions, strict=True):
            is_used = np.isfinite(solution.values) & solution.has_inference
            calibration = compute_calibration(
                sample,
                self.distribution.estimates,
                self._tail_sample.strata,
                solution.values[is_used],
            )
            weights = np.zeros(sample.nobs)
            weights[population.own_rows] = sample.weights[population.own_rows]
            is_rejected = calibration.is_rejected(weights / weights.sum(), groups)
            for level in self.levels[is_used][is_rejected].tolist():
                yield Diagnostic(Code.MISCALIBRATED, level, (population.name,))

    def compute_covariate_influence(self) -> Array:
        """Return the (rows, populations, levels) influence of the rows' covariates."""
        influence = np.zeros((len(self.weights), len(self._targets), len(self.levels)))
        for index, (target, part) in enumerate(zip(self._targets, self._solutions, strict=True)):
            if target.rows is not None:
                influence[target.rows, index] = part.linearization.row_terms
        return self._fit.sample.reflect_values(influence)

    def compute_fit_influence(self) -> Array:
        """Return the same through the coefficients and the tails."""
        fit = self._fit
        parts = [solution.linearization for solution in self._solutions]
        influence = np.zeros((len(self.weights), len(parts), len(self.levels)))
        fitted_rows = self.subsample.rows
        for stratum, rows in self._tail_sample.strata.items():
            counts = self._tail_sample.count_intervals(self.distribution.estimates, stratum)
            terms = counts.compute_influence(fit.sample.weights[rows])
            for index, part in enumerate(parts):
                if stratum in part.hazards:
                    influence[fitted_rows[rows], index] += terms @ part.hazards[stratum].T
        gradients = np.concatenate([part.coefficients for part in parts])
        if (is_used := gradients.any(axis=(0, 2))).any():
            transform = fit.sample.reflect_values(fit.influence_transform)
            loadings = (gradients[:, is_used] @ transform).reshape(len(gradients), -1)
            start = 0
            for block in fit.iter_influence_blocks(self._level_indices[is_used].tolist()):
                rows = fitted_rows[start : start + block.shape[2]]
                terms = loadings @ block.reshape(-1, len(rows))
                influence[rows] += terms.T.reshape(len(rows), len(parts), -1)
                start += len(rows)
        return fit.sample.reflect_values(influence)

    def prepare_refit(self) -> Refit:
        """Return the function from row weights to (draws, populations, levels) quantiles."""
        strata = [*self._tail_sample.strata, *(s for item in self._targets for s in item.strata)]
        is_used = np.zeros(len(self._level_indices), bool)
        for stratum in strata:
            is_used[slice(*stratum)] = True
        refit = self._fit.prepare_refit(self._level_indices[is_used].tolist())
        draw = _QuantileDraws(
            refit=refit._replace(screen_draws=None),
            is_used=is_used,
            rows=self.subsample.rows,
            estimates=self.distribution.estimates,
            tail_sample=self._tail_sample,
            targets=self._targets,
            levels=self._working_levels,
            limits=self.limits,
            sign=self._fit.sample.reflect_values(1.0),
        )
        return Refit(draw, refit.batch_size)

    @property
    def _fit(self) -> UnpenalizedFit:
        return self.distribution.fit

    @property
    def _level_indices(self) -> Array:
        return self.distribution.level_indices

    @property
    def _working_levels(self) -> Array:
        return self._fit.sample.reflect_levels(self.levels)

    @cached_property
    def _tail_sample(self) -> TailSample:
        return self.distribution.build_tail_sample()

    @cached_property
    def _targets(self) -> list[_Target]:
        targets = []
        for _, exog, rows, _ in self.populations:
            is_spanned = self.subsample.is_spanned(exog)
            omitted = np.average(~is_spanned, weights=None if rows is None else self.weights[rows])
            if len(self.subsample.columns) < exog.shape[1]:
                is_spanned |= not is_spanned.any()  # every quantile is then NaN
                exog = exog[np.ix_(is_spanned, self.subsample.columns)]
                rows = None if rows is None else rows[is_spanned]
            targets.append(_Target(exog, self.distribution.split_rows(exog), rows, float(omitted)))
        return targets

    @cached_property
    def _solutions(self) -> list[_Solution]:
        return list(map(self._solve_target, self._targets, self.populations, strict=True))

    def _solve_target(self, target: _Target, population: Population) -> _Solution:
        sample = self._fit.sample
        levels = self._working_levels
        mixture = target.build_mixture(self.distribution.estimates, self.weights)
        latent = mixture.find_quantiles(levels)
        values = latent.clip(self.limits.lower, self.limits.upper)
        bounds = Bounds(*(bound[population.own_rows] for bound in sample.censoring.bounds))
        nearest = values.clip(*find_observed_range(bounds))
        tail_levels = np.minimum(levels, 1 - levels)
        error = np.sqrt(levels * (1 - levels) / sample.effective_nobs)
        tolerance = np.maximum(_MAX_UNIDENTIFIED_ERRORS * error, _NEGLIGIBLE_MASS)
        mass = mixture.compute_unidentified_mass(nearest) * (1 - target.omitted_fraction)
        is_unknown = mass + target.omitted_fraction > np.minimum(tolerance, tail_levels / 2)
        is_unknown |= levels > self.distribution.max_level
        if sample.censoring.entry is not None:  # the fit itself reports no lower level
            is_unknown |= levels < self._fit.levels[self._fit.identification.is_reported].min(
                initial=1
            )
        is_extreme = tail_levels * sample.effective_nobs < _MIN_ROWS_BEYOND
        is_beyond = (nearest != values) | np.isinf(values)
        is_identified = ~(is_unknown | is_extreme | is_beyond)

        is_varying = is_identified & (values == latent)
        linearization = mixture.linearize(np.where(is_varying, values, np.inf))
        has_inference = self._has_inference(linearization) | ~is_varying
        make_diagnostic = partial(Diagnostic, terms=(population.name,))
        diagnostics = []
        for k in np.flatnonzero(~is_identified).tolist():
            level = float(self.levels[k])
            if is_extreme[k]:
                counts = {"row_count": sample.nobs, "threshold": _MIN_ROWS_BEYOND}
                diagnostics.append(make_diagnostic(Code.MARGINAL_TOO_EXTREME, level, values=counts))
            elif is_beyond[k] and np.isfinite(nearest[k]) and not target.omitted_fraction:
                end = {"outcome": float(self.transform.invert(sample.reflect_values(nearest))[k])}
                diagnostics.append(make_diagnostic(Code.BEYOND_FOLLOW_UP, level, values=end))
            else:
                diagnostics.append(make_diagnostic(Code.UNIDENTIFIED_MASS, level))
        values = np.where(is_identified, values, np.nan)
        return _Solution(values, linearization, has_inference, diagnostics)

    def _has_inference(self, linearization: Linearization) -> Array:
        """Return whether each quantile depends mostly on fitted quantiles with standard errors."""
        sizes = np.linalg.norm(linearization.coefficients @ self._fit.whitening_matrix, axis=2)
        degenerate = np.zeros(len(sizes))
        for position, k in enumerate(self._level_indices.tolist()):
            if self._fit.identification.levels[k].failure is not None:
                gradients = linearization.coefficients[:, position]
                degenerate += sizes[:, position] * ~self._fit.has_inference(k, gradients)
        return degenerate <= _MAX_DEGENERATE_FRACTION * sizes.sum(axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class _QuantileDraws:
    """Refits the process and the tails, and reweights the covariates."""

    refit: Refit
    is_used: Array  # for each level of `estimates`
    rows: Array
    estimates: Estimates
    tail_sample: TailSample
    targets: Sequence[_Target]
    levels: Array
    limits: Limits
    sign: float  # minus one for a reflected outcome

    def __call__(self, weights: Array) -> Array:
        draws = np.full((len(weights), len(self.targets), len(self.levels)), np.nan)
        fitted_weights = np.ascontiguousarray(weights[:, self.rows])
        means = fitted_weights.mean(axis=1, keepdims=True)
        (indices,) = np.nonzero(means[:, 0])
        fitted_weights = fitted_weights[indices] / means[indices]
        for position, coefficients in self._iter_coefficients(fitted_weights):
            estimates = self.estimates._replace(coefficients=coefficients)
            estimates = self.tail_sample.estimate_tails(estimates, fitted_weights[position])
            index = indices[position]
            for quantiles, target in zip(draws[index], self.targets, strict=True):
                mixture = target.build_mixture(estimates, weights[index])
                quantiles[:] = self.limits.clip_values(mixture.find_quantiles(self.levels))
        return self.sign * np.where(np.isinf(draws), np.nan, draws)

    def _iter_coefficients(self, weights: Array) -> Iterator[tuple[int, Array]]:
        """Yield the index and the coefficients of each draw in which most levels were solved.

        The highest levels often fail, and matter little. They deviate as the level below does.
        """
        if not len(weights):
            return
        fitted = self.estimates.coefficients
        deviations = self.sign * self.refit.refit_weighted(weights) - fitted[self.is_used]
        for index, deviation in enumerate(deviations):
            if np.isnan(deviation).all(axis=1).mean() > _MAX_FAILED_LEVEL_FRACTION:
                continue
            for k in np.flatnonzero(np.isnan(deviation).any(axis=1)).tolist():
                deviation[k] = deviation[k - 1] if k else np.nan_to_num(deviation[k])
            coefficients = fitted.copy()
            coefficients[self.is_used] += deviation
            yield index, coefficients

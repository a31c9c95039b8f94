"""The choice of the polynomial's terms and of the window size."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from math import comb
from numbers import Real

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.local.level import LocalLevel, SmoothingParameters
from survquant.smoothing.polynomial import MAX_COEFFICIENTS, Monomial, list_monomials
from survquant.smoothing.settings import compute_default_neighbor_count
from survquant.smoothing.windows import WindowRule


def resolve_default_parameters(level: LocalLevel, default_degree: int) -> SmoothingParameters:
    """Return the parameters for the fit's degree option or else `default_degree`; cached."""
    if default_degree not in level.smoothing_by_degree:
        is_fixed = level.options.degree is not None
        degree = default_degree if level.options.degree is None else level.options.degree
        level.smoothing_by_degree[default_degree] = choose_parameters(
            level, degree, degree_is_fixed=is_fixed
        )
    return level.smoothing_by_degree[default_degree]


def choose_parameters(
    level: LocalLevel, degree: int, *, degree_is_fixed: bool
) -> SmoothingParameters:
    """Choose terms and a window size. With too few rows, omit cross terms, then lower `degree`."""
    covariates = level.covariates
    options = level.options
    settings = level.settings
    is_usable = level.is_usable
    p = covariates.continuous_count
    row_count = len(is_usable)
    usable_count = int(is_usable.sum())
    continuous = covariates.rows.variables[:p]
    dummies = covariates.rows.variables[p:, is_usable]
    size_is_fixed = options.half_widths is not None or isinstance(options.span, Real)
    if size_is_fixed:
        size = row_count * float(options.span or 0)
    else:
        size = _compute_default_size(level, degree)
    # Cross-validation chooses the terms too. The adaptive span keeps those of the default size.
    multiplier = level.window_multiplier if options.span == "cv" else 1
    rule = WindowRule(continuous, options, settings, max(multiplier * size, 1))
    usable_per_window = rule.row_count * usable_count / row_count

    max_terms = usable_count / settings.min_rows_per_coefficient
    while not degree_is_fixed and degree > 1 and 1 + len(dummies) + p * degree > max_terms:
        degree -= 1
    monomials = [(), *((p + j,) for j in range(len(dummies)))]
    monomials += [(j,) * power for j in range(p) for power in range(1, degree + 1)]
    if len(monomials) > min(usable_count, MAX_COEFFICIENTS):
        raise ValueError(
            f"degree={degree} needs {len(monomials)} coefficients in each window. There are "
            f"{usable_count} rows with positive weight (events, and censored rows known to exceed "
            f"the quantile), and the limit is {MAX_COEFFICIENTS}. Use a lower degree, fewer "
            "covariates or fewer categories."
        )

    def count_available_rows(widening: float) -> float:
        return min((1 if size_is_fixed else widening) * usable_per_window, usable_count)

    target = settings.target_rows_per_coefficient
    rows_per_term = settings.min_rows_per_coefficient if degree_is_fixed else target
    tiers: Iterator[list[Monomial]] = (
        [term for term in list_monomials(p, power) if len(set(term)) > 1]
        for power in range(2, degree + 1)
    )
    _add_tiers(monomials, tiers, count_available_rows(settings.cross_term_widening) / rows_per_term)
    tiers = _iter_factor_tiers(dummies, usable_per_window, 2 * target, p, degree)
    tiers = takewhile(lambda tier: len(tier) <= settings.max_factor_terms, tiers)
    _add_tiers(monomials, tiers, count_available_rows(settings.factor_term_widening) / target)

    if not size_is_fixed:
        min_size = 2 * target * len(monomials) * row_count / usable_count
        size = max(size, min_size)
    return SmoothingParameters(monomials, float(max(size, 1)))


def _add_tiers(
    monomials: list[Monomial], tiers: Iterable[list[Monomial]], max_terms: float
) -> None:
    """Append whole tiers up to `max_terms`, omitting terms whose divisors are not all present."""
    for tier in tiers:
        present = set(monomials)
        additions = [
            term
            for term in tier
            if all(term[:k] + term[k + 1 :] in present for k in range(len(term)))
        ]
        if len(monomials) + len(additions) > min(max_terms, MAX_COEFFICIENTS):
            return
        monomials += additions


def _iter_factor_tiers(
    dummies: Array, window_size: float, rows_per_term: int, p: int, degree: int
) -> Iterator[list[Monomial]]:
    """Yield slopes, factor interactions and higher powers, for categories with enough rows."""
    fractions = dummies.mean(axis=1)
    max_terms = np.minimum(fractions, 1 - fractions) * window_size / rows_per_term
    for power in range(1, degree):
        variables = p + np.flatnonzero(max_terms >= comb(p + power, power))
        yield [(*term, j) for j in variables.tolist() for term in list_monomials(p, power)]
        if power == 1:
            joint = dummies @ dummies.T / dummies.shape[1]
            cells = [joint, fractions - joint, fractions[:, None] - joint]
            cells.append(1 - sum(cells))
            has_rows = np.min(cells, axis=0) * window_size >= rows_per_term
            yield [(p + j, p + k) for j, k in np.argwhere(np.triu(has_rows)).tolist()]


def _compute_default_size(level: LocalLevel, degree: int) -> float:
    """Return the default neighbor count, enlarged for factors, high degrees and extreme levels."""
    covariates = level.covariates
    settings = level.settings
    q = level.working_level
    sample = covariates.sample
    p = covariates.continuous_count
    group_count = 2 if covariates.factors else 1
    size = group_count * compute_default_neighbor_count(sample.effective_nobs / group_count, p)
    size *= max(1, (degree + 1) // 2)
    size *= (0.25 / (q * (1 - q))) ** settings.tail_exponent
    tail_rows = settings.min_tail_rows + settings.tail_rows_per_covariate * p
    return max(size, tail_rows / min(q, 1 - q)) * sample.nobs / sample.effective_nobs

"""Tuning constants of the local model."""

from dataclasses import dataclass

from survquant.survival.settings import SurvivalSettings


@dataclass(frozen=True, kw_only=True)
class LocalSettings(SurvivalSettings):
    """Tuning constants. They are heuristics, chosen by simulation and not derived.

    `benchmarks/local_coverage.py`, `local_bias.py` and `effects_coverage.py` measure their result.
    """

    curve_degree: int = 2
    slope_degree: int = 3  # averaging removes variance but not bias
    index_degree: int = 1  # bias changes a gradient's length more than its direction
    # With this many continuous covariates windows are wide, so a component's own gets more powers.
    component_min_covariates: int = 3
    component_degree: int = 3

    # Rows of positive weight in a window: the lower bound, and the target for optional terms.
    min_rows_per_coefficient: int = 3
    target_rows_per_coefficient: int = 6
    max_factor_terms: int = 40  # of one kind; a window's cost is cubic in its coefficients
    # The factors by which optional terms may enlarge a default window.
    cross_term_widening: float = 2.5
    factor_term_widening: float = 1.5
    # A default window grows as (q (1 - q)) ** -tail_exponent, and has min_tail_rows plus
    # tail_rows_per_covariate times p rows beyond the quantile.
    tail_exponent: float = 0.2
    min_tail_rows: int = 10
    tail_rows_per_covariate: int = 2
    prediction_budget_factor: float = 5  # predictions share fewer windows than averages

    # The martingale equation: its grid of levels, and the outcome of its pseudo-events, in standard
    # deviations above the largest outcome.
    max_level_step: float = 0.075
    pseudo_event_distance: float = 3
    at_risk_shrinkage: float = 0.05  # in standard errors; see `add_influence`
    average_visits_per_row: float = 24  # the row budget of an average, whose windows cost more
    # The largest factor is absorbed if it has this many dummies. They add no smoothing bias but
    # many simplex pivots, so a shared window then serves a region of up to max_cell_factor times
    # the volume. Row budgets fall by only its square root; by the factor itself, standard errors
    # of average slopes rose by 22% with 50 categories.
    min_absorbed_dummies: int = 8
    max_cell_factor: float = 4
    far_cell_divisor: float = 4  # see `WindowRule`
    # The pilot fit is at the level q + min(pilot_level_margin, (1 - q) / 2).
    pilot_level_margin: float = 0.1
    pilot_visits_per_row: float = 8
    min_overlap_fraction: float = 0.02  # of the identified rows, for a contrast to be reported
    overlap_margin_multiple: float = 3  # see `overlap.py`

    # The default span; see `span.py`. A bias ratio is a curve's squared bias over its variance.
    span_point_count: int = 24
    detectable_bias_ratio: float = 1  # a smaller estimate may be noise
    target_bias_ratio: float = 0.025
    max_span_halvings: int = 4
    max_widening: float = 2

    # Limits on variances relative to one observation's. Beyond them an estimate is extrapolated.
    max_relative_variance: float = 1
    max_contrast_variance: float = 10  # in one window of an average
    # At most min(q, 1 - q) / censored_weight_divisor of the weight is on censored rows below a fit.
    censored_weight_divisor: float = 3

    # A component has base_knots plus knots_per_window for each window across the covariate's range.
    base_knots: int = 14
    knots_per_window: int = 5
    min_knots: int = 20
    max_knots: int = 60
    full_support_variance_ratio: float = 4  # to the median; noisier table entries are downweighted
    min_identified_support: float = 0.1  # the fraction of a knot's support that must be identified

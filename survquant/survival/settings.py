"""Tuning constants of the conditional Kaplan-Meier estimator and the censoring weights."""

from dataclasses import dataclass

from survquant.smoothing.settings import WindowSettings


@dataclass(frozen=True, kw_only=True)
class SurvivalSettings(WindowSettings):
    """Tuning constants, all heuristic. G is the survival function of the censoring time."""

    # Lower bounds on a default window; the first also applies to a stratum of censoring weights.
    stratum_rows_per_linear_term: int = 30
    stratum_rows_per_coefficient: int = 10
    survival_budget_factor: float = 20  # users read single curves, so few of them share a window
    min_censoring_survival: float = 0.02  # follow-up ends below this G, so no weight exceeds 50
    # A Kaplan-Meier curve identifies a level while either of these bounds holds.
    min_at_risk_count: int = 10
    reliable_censoring_survival: float = 0.3
    pilot_censoring_survival: float = (
        0.2  # G must exceed this at an identified row's pilot quantile
    )
    # At level q, rows are followed to the quantile at q plus this, which keeps their weights small.
    follow_up_level_margin: float = 0.2

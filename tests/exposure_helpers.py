"""Simulated cohorts with delayed entry and competing risks."""

import numpy as np
import pandas as pd
from scipy import special

import survquant as sq

KINDS = ("entry", "competing", "both")
INCIDENCE_LIMIT = 0.65


def simulate_cohort(kind, row_count=2000, seed=0, origin_fraction=0.3):
    """Return log times whose entry and censoring depend on x1."""
    rng = np.random.default_rng(seed)
    size = 6 * row_count
    x1, x2 = rng.integers(0, 2, size), rng.uniform(0, 2, size)
    is_competing = (kind != "entry") & (rng.random(size) > INCIDENCE_LIMIT)
    errors = 0.6 * rng.standard_normal(size)
    outcome = np.where(is_competing, errors - 0.5, 0.4 * x1 - 0.3 * x2 + errors)
    is_delayed = (kind != "competing") & (rng.random(size) > origin_fraction)
    entry = is_delayed * rng.uniform(0, 1 + 0.5 * x1)
    censoring = np.log(entry + rng.exponential(4 - 2 * x1))
    frame = pd.DataFrame(
        {
            "entry": np.log(entry, out=np.full(size, -np.inf), where=is_delayed),
            "exit": np.minimum(outcome, censoring),
            "status": (outcome <= censoring) * (1 + is_competing),
            "x1": x1,
            "x2": x2,
        }
    )
    return frame[outcome > frame.entry].head(row_count).reset_index(drop=True)


def compute_true_coefficients(kind, level):
    limit = 1 if kind == "entry" else INCIDENCE_LIMIT
    return np.array([0.6 * special.ndtri(level / limit), 0.4, -0.3])


def build_model(frame, terms="x1 + x2", model_class=sq.CensoredQuantReg, **options):
    cause = 1 if (frame.status == 2).any() else None
    formula = f"Surv(entry, exit, status) ~ {terms}"
    return model_class.from_formula(formula, frame, cause=cause, **options)

"""Data with an endogenous regressor."""

import numpy as np
import pandas as pd

import survquant as sq


def simulate_endogenous(row_count=600, strength=0.6, spread=0.0, seed=0):
    """Return data in which w has effect 1, and shares `shock` with the outcome's error."""
    rng = np.random.default_rng(seed)
    x, shock, noise, z2, other_shock = rng.standard_normal((5, row_count))
    z = rng.uniform(-1.7, 1.7, row_count)
    w = 1 + strength * z + 0.5 * x + shock * (1 + spread * z)
    latent = 0.3 + w + 0.5 * x + 0.9 * shock + 0.44 * noise
    return pd.DataFrame(
        {
            "y": np.maximum(latent, 0),
            "latent": latent,
            "shock": shock,
            "x": x,
            "w": w,
            "w2": z2 + 0.3 * z + other_shock,
            "z": z,
            "z2": z2,
            "g": rng.choice(["a", "b", "c"], row_count),
            "weight": rng.integers(1, 4, row_count),
            "cluster": rng.integers(60, size=row_count),
        }
    )


def build_model(data, formula="y ~ x + [w ~ z]", **options):
    return sq.CensoredQuantReg.from_formula(formula, data, side="left", limit=0, **options)

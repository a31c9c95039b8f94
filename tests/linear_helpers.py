"""Functions that the tests of linear models share."""

import numpy as np
import pandas as pd

import survquant as sq
from survquant.estimators.linear.diagnostics import diagnose_fit, diagnose_inference


def build_model(sample, **options):
    return sq.CensoredQuantReg(sample.endog, sample.exog, sample.status, **options)


def fit_formula(formula, data, q=0.25, **options):
    return sq.CensoredQuantReg.from_formula(formula, data, **options).fit(q)


def build_censored_frame(latent, censoring=np.inf, **covariates):
    """Return a frame with the right-censored outcome y, the event indicator d and `covariates`."""
    return pd.DataFrame({"y": np.minimum(latent, censoring), "d": latent <= censoring} | covariates)


def compute_max_z(actual, expected, se):
    """Return the largest absolute difference, in units of the standard errors `se`."""
    return np.max(np.abs(np.asarray(actual) - np.asarray(expected)) / np.asarray(se))


def find_diagnostics(results, code):
    """Return the diagnostics of linear `results` that have this `code`."""
    diagnostics = list(diagnose_fit(results._fit, results._level_indices))
    if hasattr(results, "_inference"):
        diagnostics += diagnose_inference(results._fit, results._inference, results._level_indices)
    return [diagnostic for diagnostic in diagnostics if diagnostic.code is code]


def get_diagnostic_levels(results, code):
    return [diagnostic.level for diagnostic in find_diagnostics(results, code)]


def get_diagnostic_terms(results, code):
    return [term for diagnostic in find_diagnostics(results, code) for term in diagnostic.terms]

"""Endogenous regressors, by a control function with a quantile first stage."""

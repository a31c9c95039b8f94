"""The penalized quantile process, for more covariates than rows."""

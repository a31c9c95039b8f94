"""Estimators of linear conditional quantiles."""

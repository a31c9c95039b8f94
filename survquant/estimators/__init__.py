"""Estimators, each of which turns a `Sample` into a `Fit`."""

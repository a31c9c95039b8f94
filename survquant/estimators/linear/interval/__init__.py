"""Estimators for outcomes that are censored on both sides: intervals, and two known limits."""

"""Marginal and counterfactual quantiles, and their differences."""

"""Numerical optimizers on arrays."""

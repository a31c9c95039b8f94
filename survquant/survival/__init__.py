"""Conditional Kaplan-Meier curves and inverse probability of censoring weights."""

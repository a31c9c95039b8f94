"""Functionals of any fit: average derivatives and additive components."""

"""Errors, diagnostics, validation, linear algebra, compilation and parallelism."""

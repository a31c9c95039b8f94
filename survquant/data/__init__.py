"""Construction of a validated `Sample` from formulas, data frames and arrays."""

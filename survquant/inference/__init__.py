"""Standard errors, intervals, bands and tests from influence functions or bootstrap draws."""

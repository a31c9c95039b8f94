"""The recursion over quantile levels that the process estimators share."""

"""Local polynomial quantile regression (Kong, Linton and Xia, 2013)."""

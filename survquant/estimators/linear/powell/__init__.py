"""Powell's (1984, 1986) estimator, for censoring points that are known in every row."""

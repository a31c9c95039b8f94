"""The smoothed quantile process (He, Pan, Tan and Zhou, 2022)."""

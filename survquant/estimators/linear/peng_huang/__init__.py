"""The unsmoothed quantile process (Peng and Huang, 2008)."""

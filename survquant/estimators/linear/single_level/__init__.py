"""Wang and Wang's (2009) redistribution of mass, which needs a linear quantile at one level."""

# %% [markdown]
# # A clinical trial: bands, tests and survival curves
#
# The German Breast Cancer Study Group followed 686 women with node-positive breast cancer, of whom
# 246 had hormone therapy. A hazard ratio would say whether therapy helps. Quantiles say by how much
# time, and whether early and late recurrences are delayed equally.

# %%
import numpy as np
import pandas as pd

import survquant as sq

data = sq.datasets.load("gbsg2")
data["years"] = data.time / 365.25
levels = np.arange(2, 10) / 20

# %% [markdown]
# ## Check the model first
#
# Estimates are most precise if the quantiles are linear at every level up to the requested one.
# `plot_fit` tests for nonlinearity in the martingale residuals.

# %%
formula = "Surv(np.log(years), cens) ~ horTh + pnodes + progrec"
results = sq.CensoredQuantReg.from_formula(formula, data).fit(levels)
figure = results.plot_fit(["pnodes", "progrec"])

# %% [markdown]
# The statistic for the number of positive nodes lies outside its band at every level: the first few
# nodes have a larger effect than the twentieth. Both covariates are very skewed, so we take logs.

# %%
formula = "Surv(np.log(years), cens) ~ horTh + np.log(pnodes) + np.log1p(progrec)"
results = sq.CensoredQuantReg.from_formula(formula, data).fit(levels)
figure = results.plot_fit(["np.log(pnodes)", "np.log1p(progrec)"])

# %%
print(results.summary())

# %% [markdown]
# ## The quantile process
#
# Each of the eight pointwise intervals has its own 5% error rate. The lighter, uniform band covers
# the true coefficient at all eight levels with probability 95%, so use it for a statement about all
# levels.

# %%
figure = results.plot()

# %%
print(results.test_zero("horTh"))
print(results.test_constant("horTh"))

# %% [markdown]
# There is evidence that therapy lengthens the recurrence-free time, and none that its proportional
# effect differs between levels. An accelerated failure time model, which assumes one proportion
# throughout, would fit this covariate well.
#
# The standard errors so far needed no resampling. A bootstrap refits every level under random
# weights, and gives similar intervals:

# %%
bootstrap = results.bootstrap(1000)
intervals = {"Bahadur": results.conf_int(), "bootstrap": bootstrap.conf_int()}
print(pd.concat(intervals, axis=1).xs("horTh[T.yes]", level="term").round(2))

# %% [markdown]
# ## Predictions for individual patients
#
# Quantiles of the log are logs of the quantiles, so predictions and their limits can be transformed
# back to years. Here is the time by which a quarter of such patients have had a recurrence.

# %%
patients = pd.DataFrame(
    {"horTh": ["no", "yes", "no", "yes"], "pnodes": [2, 2, 10, 10], "progrec": 30},
    index=["2 nodes", "2 nodes, therapy", "10 nodes", "10 nodes, therapy"],
)
table = results.at(0.25).get_prediction(patients, scale="original").summary_frame()
print(table.round(1))

# %% [markdown]
# Inverting the fitted quantiles gives a survival curve. It uses every identified level, not only
# those requested, and is NaN beyond the end of follow-up.

# %%
print(results.predict_survival(patients, [1, 2, 3, 4], scale="original").round(2))
figure = results.plot_survival(patients, scale="original")

# %% [markdown]
# ## Exercises
#
# 1. Add `horTh:menostat`. Test the interaction with `test_zero`, and with `wald_test_terms` at one
#    level.
# 2. Add `tgrade`, and fit the levels up to 0.7. Which coefficients lose identification first, and
#    why? For which categories of `tgrade` can you still predict?
# 3. Replace `np.log(pnodes)` by `bs(pnodes, df=4)`, and plot `results.at(0.25).additive()`.
# 4. Fit `years` without the log. Is the effect of therapy in years the same at every level?

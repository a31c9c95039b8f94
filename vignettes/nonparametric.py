# %% [markdown]
# # Nonparametric quantiles: curves, average effects and components
#
# The German Breast Cancer Study followed 686 women until their cancer recurred. More than half were
# censored: they had no recurrence by their last follow-up. How long until a quarter of similar
# patients have relapsed? We estimate, without assuming a functional form, how that time depends on
# age, the number of affected lymph nodes and hormone therapy.

# %%
import warnings

import pandas as pd

import survquant as sq

data = sq.datasets.load("gbsg2")
data["years"] = data.time / 365.25

# %% [markdown]
# ## Which levels are identified?
#
# The conditional Kaplan-Meier estimator gives a survival curve for any number of nodes, from the
# patients with a similar number.

# %%
curves = sq.ConditionalKaplanMeier.from_formula("Surv(years, cens) ~ pnodes", data).fit()
print(curves.summary())
curves.plot()

# %% [markdown]
# With one node, the curve never falls to one half: those patients' median is not identified without
# extrapolation. Every curve falls below 0.75, so we study the lower quartile.
#
# ## A quantile curve
#
# The formula only lists covariates. Curvature and interactions are estimated by fitting a quadratic
# to each point's nearest neighbors. Taking the log of a skewed count distributes those neighbors
# more evenly.

# %%
formula = "Surv(np.log(years), cens) ~ age + np.log(pnodes) + horTh"
local = sq.LocalCensoredQuantReg.from_formula(formula, data).fit(q=0.25)
print(local.summary())
local.plot("np.log(pnodes)")

# %%
patients = pd.DataFrame({"age": 55, "pnodes": [2, 5, 10], "horTh": "no"}).set_index(
    "pnodes", drop=False
)
table = local.get_prediction(patients, scale="original").summary_frame()
print(table[["predicted", "ci_lower", "ci_upper"]].round(1))

# %% [markdown]
# The quantile of a log is the log of the quantile, so these are years. The intervals are wide,
# because a typical window contains only about 110 events. The rise from 5 to 10 nodes is well
# within them.
#
# ## Where is the quartile identified?
#
# For patients with a good prognosis, the quartile is close to the end of follow-up. The summary
# above counts them as "Not identified", and their predictions are NaN. They have few nodes, and
# most received therapy.

# %%
profile = data.assign(therapy=data.horTh == "yes").groupby(
    local.identified_rows.rename("identified")
)
print(profile.agg(rows=("age", "size"), nodes=("pnodes", "median"), therapy=("therapy", "mean")))

# %% [markdown]
# ## Average effects
#
# Averaging the local slopes over the identified rows gives one number for each term, and recovers
# much of the precision.

# %%
with warnings.catch_warnings(action="ignore", category=sq.IdentificationWarning):
    effects = local.average_derivative()  # its warnings are also in the summary
print(effects.summary())
print(f"Twice the nodes: {2 ** effects.params['np.log(pnodes)'] - 1:+.0%}")

# %% [markdown]
# Twice as many nodes shorten the quartile by about a quarter, and therapy lengthens it by about
# half. The average effect of age is near zero. These are means over the 82% of patients whose
# quartile is identified: the data say little about the slopes of the others.
#
# ## The shape of each effect
#
# An average slope of zero is compatible with a curve that rises and falls. Additive components show
# each term's shape, with the other terms averaged out.

# %%
with warnings.catch_warnings(action="ignore", category=sq.IdentificationWarning):
    components = local.additive()
print(components.summary())
components.plot()

# %% [markdown]
# The youngest patients seem to relapse sooner, but the band contains a constant, and the test
# (`P>sup`) does not reject it. The curve for nodes is nearly constant from one to two, and then
# falls.
#
# ## The same questions for a linear model
#
# A spline is intermediate between a straight line and a local fit. Its effects are per raw
# covariate, so here the slope is for one more node, not for its log.

# %%
formula = "Surv(np.log(years), cens) ~ cr(age, df=3, constraints='center') + np.log(pnodes) + horTh"
spline = sq.CensoredQuantReg.from_formula(formula, data).fit(q=0.25)
print(spline.average_derivative().summary())
spline.additive().plot()

# %% [markdown]
# The components are similar, with narrower bands, which now assume that the formula's functional
# form is correct. The local fit is a check of that assumption.
#
# ## Exercises
#
# 1. Fit the median instead. Where is `predict` NaN, and what does the summary advise?
# 2. Refit with `span="cv"`. Do the windows grow or shrink, and what happens to the bands?
# 3. Average over the patients with at least two nodes, by
#    `average_derivative(region={"np.log(pnodes)": (0.5, None)})`. Why does the slope change?
# 4. Fit `q=[0.1, 0.15, 0.2, 0.25]`, and plot `average_derivative()`. Does the effect of therapy
#    differ between levels? Use `test_constant`.
# 5. Refit with `method="ipcw"`, the estimator of Kong, Linton and Xia. How do the standard errors
#    change?
# 6. Add `np.log1p(progrec)`, the progesterone receptor concentration, and plot its component.

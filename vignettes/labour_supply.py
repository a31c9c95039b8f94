# %% [markdown]
# # Hours of work: Powell's estimator and the smoothed process
#
# Mroz's data record the hours that 753 married women worked in 1975. Many worked none. The usual
# interpretation is that each woman has desired hours, which may be negative, and that we observe
# the maximum of those and zero. The recorded hours therefore have a point mass at zero. Tobit
# estimates this model by assuming normal errors with constant variance. Quantiles need neither
# assumption, and let an effect differ between part-time and full-time workers.

# %%
import warnings

import numpy as np
import pandas as pd

import survquant as sq

data = sq.datasets.load("mroz")
formula = "hours ~ nwifeinc + educ + exper + I(exper**2) + age + kidslt6 + kidsge6"
model = sq.CensoredQuantReg.from_formula(formula, data, side="left", limit=0)

print((data.hours == 0).groupby(data.kidslt6.clip(upper=2)).agg(count="size", censored="mean"))

# %% [markdown]
# ## Censored least absolute deviations
#
# Censoring at zero preserves the order of outcomes, so the median of recorded hours is $\max(0,
# x'\beta)$. Powell's estimator fits that curve by least absolute deviations.

# %%
powell_median = model.fit(q=0.5, method="powell")
print(powell_median.summary())

# %% [markdown]
# A child under six lowers median desired hours by about 1,200 a year, and each year of age by about
# 60. Note the diagnostic under the table. Most mothers of young children are censored, so that
# coefficient depends on the few who worked, but for fewer hours than their fitted quantile.
#
# Median regression that treats the zeros as uncensored estimates much smaller effects. A model with
# no `limit` is uncensored, and then `"peng-huang"` is ordinary quantile regression.

# %%
naive = sq.CensoredQuantReg.from_formula(formula, data).fit(q=0.5, method="peng-huang")
print(pd.DataFrame({"Powell": powell_median.params, "ignoring censoring": naive.params}).round(1))

# %% [markdown]
# ## Levels that are not identified
#
# For most women the lower quartile of desired hours is negative, so that of recorded hours lies at
# the point mass. Any sufficiently negative coefficient on `kidslt6` then gives the same loss, so
# that coefficient is not identified. The others rest on the minority whose quartile is positive.

# %%
print(model.fit(q=0.25, method="powell").params.round(1))

# %% [markdown]
# At a still lower level nothing is identified, and `fit` raises an error.

# %%
try:
    model.fit(q=0.1, method="powell")
except sq.IdentificationError as error:
    print(error)

# %% [markdown]
# ## Powell against the smoothed process
#
# Powell's estimator assumes that one quantile is linear, and uses only the women whose fitted
# quantile is above zero. Under left censoring, the smoothed process is solved from the highest
# level downward. It assumes that every quantile above the requested level is linear too, and is
# more precise when that is true.

# %%
warnings.simplefilter("ignore", sq.IdentificationWarning)  # the diagnostic on kidslt6 above
levels = np.arange(10, 19) / 20
powell = model.fit(q=levels, method="powell")
smooth = model.fit(q=levels, method="smooth")

reported_levels = [0.5, 0.6, 0.75, 0.9]
print("Smoothed standard errors divided by Powell's")
print((smooth.bse / powell.bse)[reported_levels].round(2))
print("\nSmoothed minus Powell's estimates, in Powell's standard errors")
print(((smooth.params - powell.params) / powell.bse)[reported_levels].round(1))

# %% [markdown]
# The gain is largest near the median, where Powell's estimator excludes a third of the sample. At
# 0.9 few fitted quantiles are censored and the two agree. Near the median they differ by up to 1.6
# standard errors, which is a reason to check the stronger assumption.

# %%
smooth.plot_fit(["fitted", "age"])

# %% [markdown]
# The first curve lies outside its band at the levels 0.8 to 0.9. Those quantiles flatten where the
# fitted quantile is highest, probably because hours are concentrated at full time. The smoothed
# median depends on those levels and Powell's does not, so report Powell's median here, or both.
#
# The default method makes this choice by a strict test at each level, and switches to an estimator
# that assumes no more than Powell's does. Here the evidence is borderline.

# %%
default = model.fit(q=levels)
print(pd.DataFrame({"method": default.method, "p-value": default.linearity_pvalue.round(3)}))

# %% [markdown]
# ## How the effects change along the distribution

# %%
powell.plot(["educ", "age", "kidslt6"], naive=True)

# %%
for term in ["educ", "age", "kidslt6"]:
    print(powell.test_constant(term))

# %% [markdown]
# All three estimates decrease in magnitude toward the highest levels, where they approach the
# dashed estimates that ignore censoring. The bands are wide, though, and no test rejects a constant
# effect.
#
# ## Desired hours and hours worked
#
# Coefficients describe desired hours. `scale="observed"` gives quantiles of the hours worked.

# %%
woman = {"nwifeinc": 18, "educ": 12, "exper": 10, "age": 35, "kidsge6": 1}
women = pd.DataFrame(woman | {"kidslt6": [0, 1, 2]}).rename_axis("young children")
print(powell.predict(women)[reported_levels].round())
print(powell.predict(women, scale="observed")[reported_levels].round())

# %% [markdown]
# With two young children the median woman of this kind does not work, so the second child lowers
# median hours worked by far less than the coefficient.
#
# ## The bootstrap
#
# Each draw repeats the search for Powell's minimum under random weights.

# %%
bootstrap = powell_median.bootstrap(500)
print(pd.DataFrame({"sandwich": powell_median.bse, "bootstrap": bootstrap.bse}).round(1))

# %% [markdown]
# The bootstrap's standard errors are mostly smaller, by a third for `kidslt6`. The sandwich needs
# the density of hours at the median, which few mothers of young children help to estimate. The
# effects of experience, age and young children are significant under both.
#
# ## Exercises
#
# 1. Find the lowest level, in steps of 0.01, at which Powell's estimator identifies every
#    coefficient. Drop `kidslt6` and find it again. Why does it change?
# 2. Fit `method="peng-huang"` at the median. Is it nearer to Powell's estimate or to the smoothed
#    one? Which assumptions does it share with each?
# 3. Censor the hours at 500 instead of 0, with `np.maximum(hours, 500)` and `limit=500`. If the
#    model is right, what should happen to the estimates at 0.75, and to their standard errors?
# 4. Under Tobit's assumptions only the intercept changes with the level. Test that with
#    `smooth.test_constant`, and explain why it can reject where Powell's test does not.

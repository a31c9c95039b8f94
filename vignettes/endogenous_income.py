# %% [markdown]
# # Hours of work with endogenous income
#
# [Labour supply](labour_supply.py) should fall with a family's other income, if leisure is a normal
# good. But that income is not assigned at random. A couple who both value work have a high
# `nwifeinc` and long hours, which hides the income effect. This vignette follows Wooldridge (2010,
# chapter 17), who uses the husband's schooling as an instrument in a Tobit model of Mroz's data.

# %%
import numpy as np
import pandas as pd

import survquant as sq

data = sq.datasets.load("mroz")
covariates = "educ + exper + I(exper**2) + age + kidslt6 + kidsge6"


def build_model(income):
    formula = f"hours ~ {covariates} + {income}"
    return sq.CensoredQuantReg.from_formula(formula, data, side="left", limit=0)


exogenous = build_model("nwifeinc").fit(q=0.5)
print(exogenous.conf_int().assign(estimate=exogenous.params).loc["nwifeinc"].round(1))

# %% [markdown]
# Taken as exogenous, \$1,000 of other income lowers median desired hours by about 11 a year.
#
# ## The first stage
#
# Brackets name the endogenous variable and its instrument. An instrument must predict income, which
# the data can show. It must also be unrelated to the wife's hours in every other way, which they
# cannot.

# %%
model = build_model("[nwifeinc ~ huseduc]")
median = model.fit(q=0.5)
print(median.first_stage.summary())

# %%
median.first_stage.plot()

# %% [markdown]
# A year of the husband's schooling adds about \$1,200, and more among the richest families. The F
# statistic is 48, so the instrument is not weak. Still, it explains under 7% of the variance that
# the covariates leave, and the estimate can use only that part.
#
# ## The income effect
#
# The second stage compares women with the same unexplained income, whose incomes differ because of
# their husbands' schooling. Two controls hold the unexplained part fixed: its size, and its rank
# among similar families.

# %%
print(median.summary())

# %% [markdown]
# The effect is now four times as large, and three times as uncertain. The coefficient of the
# residual is positive: women whose family income is unexpectedly high also want to work more, as
# the argument above suggests. The test of exogeneity is the test of that coefficient, and it does
# not reject. That is no evidence for exogeneity: the interval includes a bias of 70 hours, too.
#
# The standard errors include the estimation of the controls. The bootstrap, which refits both
# stages in each draw, agrees for income.

# %%
print(pd.DataFrame({"analytic": median.bse, "bootstrap": median.bootstrap(100).bse}).round(1))

# %% [markdown]
# ## Along the distribution

# %%
results = model.fit(q=np.arange(5, 10) / 10)
results.plot(["nwifeinc", "residual(nwifeinc)"])
print(results.test_constant("nwifeinc"))
print(results.test_exogeneity())

# %% [markdown]
# The estimate shrinks to zero for the women with the strongest taste for work, but the band is too
# wide to reject a constant effect.
#
# ## A transfer of \$5,000
#
# A transfer changes income and leaves tastes as they are. So compute each woman's controls from her
# actual income, and keep them while you change it.

# %%
women = data.join(median.first_stage.compute_controls())
before = median.predict(women, scale="observed")
after = median.predict(women.assign(nwifeinc=women.nwifeinc + 5), scale="observed")
print(f"Mean change in median hours worked: {(after - before).mean():.0f}")
print(median.average_derivative(scale="observed").summary_frame().tail(1).round(1))

# %% [markdown]
# Hours worked fall by much less than five times the coefficient, because the median of many women
# is already zero. The average derivative is the same quantity for a small change, per \$1,000.
#
# ## A weak instrument
#
# The county's unemployment rate hardly predicts income, and no interval based on it would be valid.

# %%
try:
    build_model("[nwifeinc ~ unem]").fit(q=0.5)
except sq.IdentificationError as error:
    print(error)

# %% [markdown]
# ## Exercises
#
# 1. Give two ways in which the husband's schooling could be related to the wife's hours, other than
#    through income. In which direction would each bias the estimate?
# 2. Use `huswage` as the instrument, and then `hushrs`. Compare the F statistics and the intervals.
#    Is the strongest instrument the most credible one?
# 3. Fit the median with `method="powell"`. Which assumption does that drop, and which stay?
# 4. Add `compute_controls()` to the data under plain column names, and fit them as ordinary
#    regressors. Compare the estimate and its standard error with those above. Why is the difference
#    small here, and when would it be large?
# 5. Let the income effect depend on schooling, with `nwifeinc:educ + [nwifeinc ~ huseduc]`. Why
#    does that need no second instrument? Compare `average_derivative()` with the coefficient above.

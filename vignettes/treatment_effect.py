# %% [markdown]
# # A treatment effect, and a decomposition
#
# Of 1,445 people who left North Carolina prisons, 672 had been in the prison work program. Did it
# delay their return? A regression coefficient compares people with the same covariates. Here we
# ask about the whole cohort: by when would the first tenth have returned if everyone had taken
# part, and if no one had?

# %%

import survquant as sq

data = sq.datasets.load("recid")
data["returned"] = data.cens == 0  # in this file, cens is 1 for a censored row
data["age_years"] = data.age / 12
print(data.groupby("workprg")[["priors", "tserved", "married", "age_years", "returned"]].mean())

# %% [markdown]
# Nothing was randomized. Participants had more convictions and had served longer, but they were
# also older and more often married.
#
# ## Marginal quantiles
#
# Only 38% returned during follow-up, so the cohort's median is not identified. The low quantiles
# are. The model is fitted at every level, and its distributions are averaged over the people.

# %%
levels = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3]
outcome = "Surv(np.log(durat), returned)"
terms = "np.log1p(priors) + np.log1p(tserved) + alcohol + drugs + black + married + age_years"
model = sq.CensoredQuantReg.from_formula(f"{outcome} ~ {terms}", data)
cohort = model.estimate_marginal_quantiles(levels, scale="original")
print(cohort.params.round(1))  # in months

# %% [markdown]
# ## The effect of the program
#
# `workprg * (...)` gives each group its own coefficients. With `workprg + ...`, the model would
# assume that the program shifts a given quantile equally for everyone.

# %%
interacted = sq.CensoredQuantReg.from_formula(f"{outcome} ~ workprg * ({terms})", data)
effect = interacted.estimate_treatment_effect("workprg", levels)
print(effect.at(0.1).summary())

# %% [markdown]
# The first tenth would return about 15% later under the program, with an interval from about 12%
# earlier to 50% later. "Without overlap" is the fraction of each group that has no counterpart in
# the other. It is near zero, so the comparison is not an extrapolation.
#
# Testing each level separately would overstate the evidence. The band and the test below hold for
# all six at once.

# %%
print(effect.test_zero())
figure = effect.plot()

# %% [markdown]
# There is no evidence of an effect, but the band does not exclude a useful one. And the estimate
# is causal only if these covariates include every reason for taking part that also affects return.
#
# ## A decomposition
#
# Married people return later. Is that because they differ in other ways, such as age? The
# counterfactual gives unmarried people's coefficients to married people's covariates. Its distance
# from the unmarried is the *composition*, and the rest of the gap is the *structure*.

# %%
gap = model.decompose_gap("married", levels)
print(gap.at(0.25).summary())
figure = gap.plot()

# %% [markdown]
# At the first quartile, married people's time is nearly twice as long, and their covariates
# account for about 40% of that gap in logs. The structure is what the covariates leave
# unexplained. It is not the effect of marrying.
#
# ## Exercises
#
# 1. Estimate the program's effect with the formula `~ workprg` alone. Then decompose the gap by
#    `workprg`. Which part explains why the adjusted effect is larger?
# 2. Use `target="treated"`, and compare the result with that decomposition's structure. Why are
#    they so close?
# 3. Estimate the cohort's quantiles if no one had alcohol problems, with
#    `data=data.assign(alcohol=0)`. Which treatment effect has those among its `quantiles`?
# 4. Decompose by `1 - data.married`. Why is the composition not just the negative of the first?
# 5. Add the levels 0.4 and 0.5, and read the warning. Then compare the standard errors with those
#    of `effect.bootstrap(200)`.
# 6. In the `rossi` data, `fin` was randomized. Estimate its effect at 0.1 and 0.2, with and without
#    covariates. What do the covariates change?

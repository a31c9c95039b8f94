# %% [markdown]
# # A first fit
#
# By when had a fifth of the people released from prison returned? Most did not return during
# follow-up, so their times are right-censored. In `Surv(outcome, status)`, `status` is true for the
# uncensored rows.

# %%
import survquant as sq

data = sq.datasets.load("recid")
formula = "Surv(np.log(durat), cens == 0) ~ priors + alcohol + married"
results = sq.CensoredQuantReg.from_formula(formula, data).fit(q=0.2)
print(results.summary())

# %% [markdown]
# The outcome is a logarithm, so each prior conviction is associated with a time that is about 10%
# shorter. Several quantile levels give a curve for each coefficient:

# %%
figure = results.model.fit(q=[0.05, 0.1, 0.15, 0.2, 0.25, 0.3]).plot()

# %% [markdown]
# ## Exercises
#
# 1. `print(sq.datasets.describe("recid"))` lists the columns. Add the time served.
# 2. Predict the time for a married person without prior convictions or alcohol problems.

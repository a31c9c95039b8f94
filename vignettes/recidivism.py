# %% [markdown]
# # Time to re-arrest, and what ignoring censoring does
#
# 1,445 people left North Carolina prisons, and were followed for 70 to 81 months. How soon did
# they return, and who returned soonest?

# %%
import numpy as np
import pandas as pd

import survquant as sq

data = sq.datasets.load("recid")
data["returned"] = data.cens == 0  # in this file, cens is 1 for a censored row
data["age_years"] = data.age / 12
print(f"{data.returned.mean():.0%} returned during follow-up")

# %% [markdown]
# For the other 62% we know only that the time was longer than the follow-up. So the mean time, and
# even the median, are not identified in the sample as a whole. The low quantiles are: we can ask by
# when the first quarter had returned.
#
# ## One quantile
#
# With the log of the duration as outcome, a coefficient is a proportional change in that time.

# %%
terms = "priors + tserved + alcohol + drugs + black + married + age_years"
model = sq.CensoredQuantReg.from_formula(f"Surv(np.log(durat), returned) ~ {terms}", data)
quartile = model.fit(q=0.25)
print(quartile.summary())

# %%
ratios = quartile.summary_frame(exponentiate=True).set_index("term").estimate
print((ratios.drop("Intercept") - 1).map("{:+.0%}".format))

# %% [markdown]
# Among otherwise similar people, the first quarter of those with alcohol problems return in about
# half the time, and each prior conviction shortens the time by about a sixth. These are
# associations: nothing here was randomized.
#
# "Fitted beyond last event" is the fraction of people whose fitted quantile exceeds the longest
# uncensored time. For them the estimate is a linear extrapolation.
#
# ## Two biased alternatives
#
# One could treat the end of follow-up as a return, or drop those who never returned.

# %%
naive_formula = f"np.log(durat) ~ {terms}"
fits = {
    "censored": quartile,
    "censoring ignored": sq.CensoredQuantReg.from_formula(naive_formula, data).fit(0.25),
    "uncensored rows": sq.CensoredQuantReg.from_formula(naive_formula, data[data.returned]).fit(
        0.25
    ),
}
print(pd.DataFrame({name: fit.params for name, fit in fits.items()}).round(3))

# %% [markdown]
# The first caps every long time at about six years, and attenuates every effect. The second selects
# on the outcome, and even reverses the sign for drug use. The bias of the first increases with the
# level, as more of the fitted quantiles exceed the end of follow-up:

# %%
process = model.fit(q=np.arange(2, 15) / 40)
figure = process.plot(["priors", "alcohol", "age_years"], naive=True)

# %% [markdown]
# ## Levels that are not identified
#
# At a high enough level, too few uncensored observations lie above the fitted quantile to identify
# it. `fit` then raises an `IdentificationError` that lists the identified levels.

# %%
try:
    model.fit(q=0.9)
except sq.IdentificationError as error:
    print(error)

# %% [markdown]
# ## Exercises
#
# 1. Refit with `durat` in months instead of its log. What does the coefficient of `alcohol` mean
#    now? Why can it differ so much between the levels 0.1 and 0.3?
# 2. Run `quartile.plot_fit()`. Does `priors` enter linearly? Try `np.log1p(priors)`.
# 3. Everyone's end of follow-up is known. Pass `limit=np.log(data.follow)` instead of `Surv`, and
#    compare `method="powell"` with the default.
# 4. Add `workprg`, the prison work program. Why is its coefficient not the program's effect?

# %% [markdown]
# # Delayed entry, competing risks, intervals and two limits
#
# An outcome can be incomplete in more ways than by censoring on one side. Each section compares the
# right description of the data with a common shortcut.

# %%
import numpy as np
import pandas as pd

import survquant as sq

build_model = sq.CensoredQuantReg.from_formula

# %% [markdown]
# ## Delayed entry
#
# Channing House is a retirement community. Its residents moved in at different ages, and those who
# died before they could move in are not in the data. So a resident counts as at risk only from the
# age at entry. Few entered before 70, so we condition on survival to that age: the landmark.

# %%
residents = sq.datasets.load("channing")
residents = residents.assign(entry=residents.entry_months / 12, exit=residents.exit_months / 12)
with_entry = build_model("Surv(entry, exit, event) ~ male", residents, landmark=70).fit(0.5)
print(with_entry.summary())

# %% [markdown]
# Ignoring entry credits every resident with surviving the years before they moved in, and so
# overstates the median age at death. Kaplan-Meier curves with entry need no model, and are a check.

# %%
sexes = pd.DataFrame({"male": [0, 1]}, index=["women", "men"])
without_entry = build_model("Surv(exit, event) ~ male", residents, landmark=70).fit(0.5)
curves = sq.ConditionalKaplanMeier.from_formula(
    "Surv(entry, exit, event) ~ male", residents, landmark=70
).fit()
fits = {"with entry": with_entry, "Kaplan-Meier": curves, "ignoring entry": without_entry}
print(pd.DataFrame({name: fit.predict(sexes) for name, fit in fits.items()}).round(1))
figure = curves.plot(sexes)

# %% [markdown]
# ## Competing risks
#
# In this simulated trial, treatment halves the hazard of relapse. A patient who dies first never
# relapses. We want the time by which 30% of all patients have relapsed, which is known here.

# %%
rng = np.random.default_rng(0)
treated = rng.integers(0, 2, 2000)
relapse_hazards = np.array([1 / 20, 1 / 40])  # per month, without and with treatment
death_hazard = 1 / 30
times = np.array(
    [
        rng.uniform(0, 150, 2000),  # status 0: censored
        rng.exponential(1 / relapse_hazards[treated]),  # status 1: relapse
        rng.exponential(1 / death_hazard, 2000),  # status 2: death
    ]
)
trial = pd.DataFrame(
    {"months": times.min(axis=0), "status": times.argmin(axis=0), "treated": treated}
)

competing = build_model("Surv(np.log(months), status) ~ treated", trial, cause=1).fit(0.3)
deaths_censored = build_model("Surv(np.log(months), status == 1) ~ treated", trial).fit(0.3)

arms = pd.DataFrame({"treated": [0, 1]}, index=["control", "treated"])
total_hazards = relapse_hazards + death_hazard
quantiles = {
    "truth": -np.log(1 - 0.3 * total_hazards / relapse_hazards) / total_hazards,
    "cause=1": competing.predict(arms, scale="original"),
    "deaths as censored": deaths_censored.predict(arms, scale="original"),
}
print(pd.DataFrame(quantiles).round(1))
incidence = sq.ConditionalKaplanMeier.from_formula("Surv(months, status) ~ treated", trial, cause=1)
figure = incidence.fit().plot(arms)

# %% [markdown]
# Treating deaths as censored gives times that are too early, because it describes a population in
# which nobody dies. The plot shows the cumulative incidence of relapse, which stays below one.
#
# ## Intervals
#
# Surveys often record income in brackets. The labor supply data have exact incomes, so we can group
# them in five brackets and see what is lost. The shortcut is each bracket's midpoint, with a guess
# for the open one at the top.

# %%
women = sq.datasets.load("mroz")
cuts = np.array([0, 12, 20, 30, 45, np.inf])  # thousands of dollars
women["income"] = women.faminc / 1000
bracket = np.searchsorted(cuts, women.income)
women["lower"], women["upper"] = cuts[bracket - 1], cuts[bracket]
women["midpoint"] = (women.lower + women.upper.clip(upper=75)) / 2

outcomes = {
    "exact": "income",
    "intervals": "Surv(lower, upper, type='interval')",
    "midpoints": "midpoint",
}
fits = {
    name: build_model(f"{outcome} ~ educ + huseduc + city", women).fit(0.5)
    for name, outcome in outcomes.items()
}
print(sq.make_table(fits, digits=2))

# %% [markdown]
# The interval fit is within a standard error of the fit to the exact incomes. The midpoints give
# similar slopes here, with larger standard errors, since that outcome takes only five values.
#
# ## Two limits
#
# A household's share of savings in stocks lies between 0 and 1, and many are at either end. In this
# simulation, the desired share rises by 0.3 for each unit of log wealth, and is then censored.

# %%
log_wealth = rng.normal(size=1500)
desired_share = 0.4 + 0.3 * log_wealth + rng.normal(scale=0.4, size=1500)
households = pd.DataFrame({"share": desired_share.clip(0, 1), "log_wealth": log_wealth})

shares = build_model("share ~ log_wealth", households, limit=(0, 1)).fit([0.25, 0.5, 0.75])
print(shares.summary())

# %% [markdown]
# The coefficients recover the effect on the desired share at every level. The effect on the share
# that households hold is smaller, since wealth does not move those who stay at a limit:

# %%
print(shares.average_derivative(scale="observed").params.round(2))

# %% [markdown]
# ## Exercises
#
# 1. Fit Channing House with `landmark=75`, and with no landmark. Whom does each median describe?
#    Read any error or warning.
# 2. In the trial, fit the levels 0.1 to 0.6. What fraction of the treated ever relapse, and which
#    levels are therefore not identified?
# 3. Fit `cause=2`. Treatment does not change the hazard of death, so why does it have an effect?
# 4. Use three income brackets, and then ten. How do the standard errors change? Can you estimate
#    the level 0.95?
# 5. Fit the shares without `limit`. At which levels is the slope most biased, and why?

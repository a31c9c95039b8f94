# %% [markdown]
# # Ten signals among a thousand covariates
#
# A study has 400 patients, 1,000 gene expressions, and a quarter of its survival times censored.
# Which genes matter? The data are simulated, so the answer is known: the first ten do. Nine of them
# change the outcome's location. The first one changes only its scale.

# %%
import numpy as np
import pandas as pd

import survquant as sq

sample = sq.datasets.simulate_linear(800, 1000, heteroscedastic=True, nonzero=10)
genes = pd.DataFrame(sample.exog, columns=["const", *(f"gene{j}" for j in range(1, 1001))])
training = slice(400)
model = sq.CensoredQuantReg(sample.endog[training], genes[training], sample.status[training])
try:
    model.fit(q=0.5)
except ValueError as error:
    print(error)

# %% [markdown]
# With more coefficients than events, many coefficient vectors fit the data exactly. A penalty on
# the size of the coefficients selects one in which most are zero.
#
# ## The lasso
#
# `alpha` is the size of the penalty, and cross-validation chooses it.

# %%
levels = [0.1, 0.3, 0.5, 0.7]
lasso = model.fit_regularized(q=levels)
signals = {f"gene{j}" for j in range(1, 11)}
signal_count = len(signals.intersection(lasso.selected))
print(f"alpha = {lasso.alpha:.3f} selects {len(lasso.selected)} genes, with {signal_count} signals")
figure = lasso.plot_cv()

# %% [markdown]
# Read the plot from the right. As `alpha` decreases the signals enter the model, and the loss on
# held-out rows decreases. To the left of the dashed line, additional genes overfit.

# %%
figure = lasso.plot_path(q=0.5)

# %% [markdown]
# The lasso predicts well, but most of the selected genes are false positives. It shrinks every
# coefficient, so cross-validation must lower `alpha` to reduce the bias of the large ones, and then
# the genes with the gray curves enter too.
#
# ## Penalties that do not shrink large coefficients
#
# SCAD and MCP stop shrinking a coefficient once it is clearly not zero, so they can keep a large
# `alpha`.

# %%
mcp = model.fit_regularized(q=levels, penalty="mcp")
print(mcp.summary())

# %%
truth = sample.truth(levels)
for name, results in {"lasso": lasso, "MCP": mcp}.items():
    false_positive_count = len(set(results.selected) - signals)
    error = np.linalg.norm(results.params - truth, axis=0).mean()
    print(f"{name}: {false_positive_count} false positives, mean l2 error {error:.2f}")

# %%
figure = mcp.plot()

# %% [markdown]
# Nine curves are nearly constant: those genes shift all quantiles equally. `gene1` decreases the
# lower quantiles and does not change the median, so a model of the median or the mean would have
# missed it.
#
# A zero means "not detected". `gene1` also increases the upper quantiles, and an effect that begins
# at high levels is the hardest kind to detect. `refit()` fits the selected genes at every level,
# without a penalty, and shows it.

# %%
gene1 = {"MCP": mcp.params.loc["gene1"], "refit": mcp.refit().params.loc["gene1"]}
print(pd.DataFrame(gene1).assign(truth=truth[1]).round(2))

# %% [markdown]
# ## Intervals after selection
#
# Penalized coefficients have no standard errors. `refit()` has them, but a false positive was
# selected because it looks significant in these very rows. `refit()` therefore adjusts its
# intervals and p-values for the selection. `adjust=False` shows what happens otherwise.

# %%
median = lasso.at(0.5)
false_positives = [name for name in median.selected if name not in signals]
true_positives = [name for name in median.selected if name in signals]
for name, adjust in {"unadjusted": False, "adjusted": True}.items():
    is_significant = median.refit(adjust=adjust).pvalues < 0.05
    print(
        f"{name}: p < 0.05 for {is_significant[false_positives].sum()} of {len(false_positives)} "
        f"false positives, and {is_significant[true_positives].sum()} of {len(true_positives)} "
        "signals"
    )

# %% [markdown]
# The adjustment controls the false coverage rate: on average, at most 5% of the reported 95%
# intervals miss the truth.
#
# ## A treatment with many possible confounders
#
# In an observational study, a drug's dose increases the median of log survival time by 0.5. Doctors
# chose the dose mostly by `marker1` and `marker2`, which have a small effect of their own. The
# analyst has 300 markers and does not know which matter. `unpenalized` keeps the dose in the model.

# %%
rng = np.random.default_rng(0)
study = pd.DataFrame(rng.normal(size=(400, 300)), columns=[f"marker{j}" for j in range(1, 301)])
risk = study.marker1 + study.marker2
study.insert(0, "dose", 1.5 * risk + rng.normal(size=400))
study.insert(0, "const", 1.0)
log_time = 0.5 * study.dose + 0.3 * risk + study.marker3 + rng.normal(size=400)
log_follow_up = rng.normal(2 + 0.5 * study.marker3, 2)
study_model = sq.CensoredQuantReg(
    np.minimum(log_time, log_follow_up).rename("log_time"), study, log_time <= log_follow_up
)
selection = study_model.fit_regularized(penalty="mcp", unpenalized="dose")
print(selection.selected)
print(selection.refit(adjust=False).conf_int().loc["dose"].round(2).tolist())

# %% [markdown]
# The dose already carries most of the two confounders' information, so the penalty drops them. The
# dose then absorbs their effect, and the interval from the selected columns alone misses 0.5.
#
# `refit()` also selects the markers that predict the dose. This is double selection: a marker that
# both steps omit has a small effect on both, and the bias is the product of the two.

# %%
print(selection.refit().summary())

# %% [markdown]
# ## Exercises
#
# 1. Fit MCP with `q=0.5` alone. Is `gene1` selected? Then include it with `unpenalized="gene1"`,
#    and compare its coefficients at all four levels with `sample.truth(levels)[1]`.
# 2. Try `seed=1` and `seed=2`, which change the folds. Which changes more, the lasso's selection
#    or MCP's?
# 3. Use the first 150 rows only. How many of the ten signals does each penalty find?
# 4. Predict the other 400 patients with `mcp.predict(genes[400:])`. Why is the fraction of
#    recorded outcomes below the predicted median not quite a check of that median?
# 5. Repeat the last study for 50 seeds. How often does each interval for the dose contain 0.5?

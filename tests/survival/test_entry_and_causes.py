"""The conditional Kaplan-Meier estimator with delayed entry and competing risks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import survquant as sq

build_model = sq.ConditionalKaplanMeier.from_formula
SURVFIT = json.loads((Path(__file__).parents[1] / "reference" / "survfit.json").read_text())
ENTRY_FORMULA = "Surv(entry_months, exit_months, event) ~ male"
BOTH_SEXES = {"male": [0, 1]}


@pytest.fixture(scope="module")
def channing():
    data = sq.datasets.load("channing")
    return data.assign(weight=1 + data.index % 4, status=data.event * (1 + (data.index % 3 == 0)))


def simulate_cohort(seed, row_count=400):
    """Return whole-number times, so that entries, causes and censoring are all tied."""
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, 8, row_count) * (rng.uniform(size=row_count) < 0.6)
    return pd.DataFrame(
        {
            "entry": entry,
            "exit": entry + rng.geometric(0.15, row_count),
            "status": rng.integers(0, 4, row_count),
            "x": rng.uniform(-1, 1, row_count),
            "weight": rng.uniform(0.5, 2, row_count),
        }
    )


def compute_aalen_johansen(data, weights, times):
    """Return the textbook cumulative incidence of cause 1 at the sorted whole-number `times`."""
    survival, incidence, curve = 1.0, 0.0, []
    for time in times:
        at_risk = weights[(data.entry < time) & (time <= data.exit)].sum()
        incidence += survival * weights[(data.exit == time) & (data.status == 1)].sum() / at_risk
        survival *= 1 - weights[(data.exit == time) & (data.status > 0)].sum() / at_risk
        curve.append(incidence)
    return np.array(curve)


@pytest.mark.parametrize(
    ("name", "outcome", "options"),
    [
        ("entry", "entry_months, exit_months, event", {"landmark": 840}),
        ("cause", "exit_months, status", {"cause": 1}),
        ("entry_and_cause", "entry_months, exit_months, status", {"landmark": 840, "cause": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fewer than 10 rows at risk")
def test_weighted_curves_match_survfit(channing, name, outcome, options):
    results = build_model(f"Surv({outcome}) ~ male", channing, weights="weight", **options).fit()
    incidence = results.predict_incidence(BOTH_SEXES, np.arange(852, 1129, 12))
    np.testing.assert_allclose(incidence, SURVFIT[name], atol=1e-10)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_kernel_weighted_curve_matches_plain_implementation(seed, degree):
    data = simulate_cohort(seed)
    offsets = (data.x.to_numpy() - 0.5) / 0.8
    kernel = (1 - offsets**2).clip(0) * data.weight.to_numpy()
    design = np.vander(offsets, degree + 1, increasing=True)
    weights = (np.linalg.inv((design.T * kernel) @ design)[0] @ design.T * kernel).clip(0)
    times = np.arange(1, 16)
    expected = compute_aalen_johansen(data, weights, times)
    # The times are scaled so that ties hold only up to rounding error.
    formula = "Surv(entry * 0.1, exit / 10, status) ~ x"
    model = build_model(formula, data, cause=1, weights="weight")
    results = model.fit(degree=degree, bandwidth=0.8)
    incidence = results.predict_incidence({"x": 0.5}, times / 10).iloc[0]
    np.testing.assert_allclose(incidence, expected, atol=1e-7)
    assert results.predict({"x": 0.5}, 0.1).item() == times[np.argmax(expected >= 0.1)] / 10


def test_blocks_of_windows_match_single_windows():
    data = simulate_cohort(0, 600)
    results = build_model("Surv(entry, exit, status) ~ x", data, cause=1).fit(span=0.4)
    expected = pd.concat([results.predict_survival(data.loc[[i]], [5, 9]) for i in range(8)])
    pd.testing.assert_frame_equal(results.predict_survival(None, [5, 9]).head(8), expected)


def test_split_rows_give_the_same_curve():
    whole = pd.DataFrame({"entry": 0, "exit": [2, 3, 6.0], "event": [1, 0, 1]})
    split = pd.DataFrame({"entry": [0, 0, 0, 4], "exit": [2, 3, 4, 6.0], "event": [1, 0, 0, 1]})
    for data in (whole, split):
        results = build_model("Surv(entry, exit, event) ~ 1", data).fit()
        np.testing.assert_allclose(results.predict_survival(data[:1], [5, 6]), [[2 / 3, 0]])


def test_early_empty_risk_set_is_not_identified(channing):
    """The first two men die before the third enters, so R's curve is zero from 781 months."""
    results = build_model(ENTRY_FORMULA, channing).fit()
    with pytest.warns(sq.IdentificationWarning, match=r"1 of 2 rows.*landmark= after"):
        assert results.predict(BOTH_SEXES).isna().tolist() == [False, True]
    with pytest.warns(sq.IdentificationWarning, match="risk set becomes empty"):
        assert results.predict_survival({"male": 1}, [778, 900]).isna().all(axis=None)
    with pytest.warns(sq.IdentificationWarning, match="risk set becomes empty"):
        results.plot()
    assert "landmark=" in str(results.summary())


@pytest.mark.parametrize("last_event", [0, 1])
def test_late_empty_risk_set_ends_the_curve(last_event):
    data = {"entry": [0, 0, 0, 0, 7], "exit": [1, 2, 3, 4, 9], "event": [1, 1, 1, last_event, 1]}
    results = build_model("Surv(entry, exit, event) ~ 1", data).fit()
    with pytest.warns(sq.IdentificationWarning, match="landmark= after 4"):
        survival = results.predict_survival(None, [3.5, 5, 8]).iloc[0]
    np.testing.assert_array_equal(survival, [0.25, np.nan, np.nan])
    assert results.predict(q=0.5).iloc[0] == 2


def test_early_event_in_small_risk_set_warns():
    data = pd.DataFrame({"entry": [1, 1] + [3] * 30, "exit": [2, *range(4, 35)], "event": 1})
    results = build_model("Surv(entry, exit, event) ~ 1", data).fit()
    with pytest.warns(sq.IdentificationWarning, match=r"fewer than 10.*landmark= after 2"):
        assert results.predict_survival(data[:1], 3).iloc[0, 0] == 0.5


def test_curve_that_starts_after_many_events_warns():
    data = simulate_cohort(0).assign(group=lambda frame: frame.entry >= 4)
    results = build_model("Surv(entry, exit, status > 0) ~ group", data).fit()
    with pytest.warns(sq.IdentificationWarning, match=r"1 of 2 rows.*landmark= of at least 4"):
        results.predict({"group": [False, True]})


def test_quantile_above_the_plateau_is_nan_with_a_reason():
    data = {"time": [1, 2, 3, 4], "status": ["relapse", "death", "relapse", "death"]}
    results = build_model("Surv(time, status) ~ 1", data, cause="relapse", censored=[]).fit()
    with pytest.warns(sq.IdentificationWarning, match=r"never reaches.*0\.5"):
        quantiles = results.predict(q=[0.25, 0.5, 0.6]).iloc[0]
    np.testing.assert_array_equal(quantiles, [1, 3, np.nan])
    assert results.predict_incidence(None, 99).iloc[0, 0] == pytest.approx(0.5)


def test_summary_plot_and_saving(tmp_path):
    data = simulate_cohort(1)
    results = build_model("Surv(entry, exit, status) ~ x", data, cause=1, landmark=2).fit()
    results.save(tmp_path / "curves")
    summary = str(sq.load(tmp_path / "curves").summary())
    assert summary == str(results.summary())
    assert "Aalen-Johansen" in summary and "Landmark" in summary and "Competing (3)" in summary
    (panel,) = results.plot(data.head(1)).axes
    assert panel.get_ylabel() == "Cumulative incidence of cause 1"
    assert panel.lines[0].get_ydata()[0] == 0

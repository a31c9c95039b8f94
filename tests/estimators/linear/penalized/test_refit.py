"""Double selection, and the least-squares lasso that it uses."""

import numpy as np
import pytest

import survquant as sq
from survquant.estimators.linear.penalized.least_squares import fit_sparse_regression
from survquant.estimators.linear.penalized.refit import select_controls


def build_confounded_model(rng, *, sign=1, **options):
    """x1 has no effect. x2 and x3 predict it strongly, and the outcome weakly."""
    exog = np.c_[np.ones(300), rng.normal(size=(300, 100))]
    exog[:, 1] += 2 * (exog[:, 2] + exog[:, 3])
    latent = 0.3 * (exog[:, 2] + exog[:, 3]) + exog[:, 4] + rng.normal(size=300)
    censoring = rng.normal(2, 2, 300)
    endog = sign * np.minimum(latent, censoring)
    side = "right" if sign == 1 else "left"
    return sq.CensoredQuantReg(endog, exog, latent <= censoring, side=side, **options)


@pytest.mark.parametrize("sign", [1, -1])
def test_refit_adds_confounders(rng, sign):
    model = build_confounded_model(rng, sign=sign, weights=rng.uniform(0.5, 2, 300))
    results = model.fit_regularized(alpha=0.1, unpenalized=[1])
    assert results.selected == ["x1", "x4"]
    refit = results.refit()
    assert refit.model.exog_names == ["const", "x1", "x2", "x3", "x4"]
    assert "predict an unpenalized column: x2, x3." in " ".join(refit.summary().notes)
    assert abs(refit.tvalues[1]) < 2 < abs(results.refit(adjust=False).tvalues[1])


def test_controls_do_not_depend_on_units_or_order(rng):
    model = build_confounded_model(rng)
    exog = (model.exog + 5 * (np.arange(101) > 0)) * rng.lognormal(0, 3, 101)
    sample = sq.CensoredQuantReg(model.endog, exog[:, ::-1], model.status).sample
    assert select_controls(sample, [99]) == [97, 98]


def test_controls_are_selected_given_the_other_unpenalized_columns(rng):
    exog = np.c_[np.ones(300), rng.normal(size=(300, 50))]
    exog[:, 2] = exog[:, 1] + 0.05 * (exog[:, 2] + exog[:, 7])
    sample = sq.CensoredQuantReg(rng.normal(size=300), exog).sample
    assert select_controls(sample, [1, 2]) == [7]


def test_refit_reports_controls_that_determine_an_unpenalized_column(rng):
    exog = np.c_[np.ones(200), rng.normal(size=(200, 20))]
    exog[:, 1] = exog[:, 2] + exog[:, 3]
    results = sq.CensoredQuantReg(rng.normal(size=200), exog).fit_regularized(
        alpha=1.0, unpenalized=[1]
    )
    with pytest.raises(sq.IdentificationError, match="effect of x1 is not identified"):
        results.refit()


def test_refit_without_penalized_columns_is_the_unpenalized_fit(rng):
    model = sq.CensoredQuantReg(rng.normal(size=100), rng.normal(size=(100, 2)))
    refit = model.fit_regularized(alpha=0.1, unpenalized=[0, 1]).refit()
    np.testing.assert_allclose(refit.conf_int(), model.fit().conf_int())


def test_sparse_regression_matches_weighted_least_squares(rng):
    design = np.r_[np.ones((1, 200)), rng.normal(size=(300, 200))].astype(np.float32)
    weights = rng.uniform(0.2, 1.8, 200)
    response = 3 + design[5] - design[9] + rng.normal(size=200)
    regression = fit_sparse_regression(
        design, response, unpenalized_count=1, weights=weights / weights.mean(), groups=None
    )
    assert regression.selected.tolist() == [5, 9]
    exog = design[[0, 5, 9]].T.astype(float)
    expected = exog @ np.linalg.solve(exog.T * weights @ exog, exog.T * weights @ response)
    np.testing.assert_allclose(regression.fitted, expected, atol=1e-4)


def test_sparse_regression_counts_clusters_and_not_repeated_rows(rng):
    groups = np.arange(1000) // 10
    design = np.r_[np.ones((1, 100)), rng.normal(size=(60, 100))].astype(np.float32)[:, groups]
    response = 2 * design[3] + rng.normal(size=100)[groups]
    clustered, independent = (
        fit_sparse_regression(
            design, response, unpenalized_count=1, weights=np.ones(1000), groups=labels
        ).selected
        for labels in (groups, None)
    )
    assert clustered.tolist() == [3]
    assert len(independent) > 10


def test_treatment_that_the_controls_determine_is_not_identified(rng):
    site = np.arange(600) % 12
    data = {"site": site, "treated": site % 2, "y": site % 2 + rng.standard_normal(600)}
    model = sq.CensoredQuantReg.from_formula("y ~ treated + C(site)", data)
    with pytest.raises(sq.IdentificationError, match="effect of treated is not identified"):
        model.fit_regularized(unpenalized="treated").refit()

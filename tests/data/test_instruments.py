"""Brackets in formulas, and the arguments endogenous and instruments."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from instrument_helpers import build_model, simulate_endogenous

import survquant as sq

DATA = simulate_endogenous(300)


@pytest.mark.parametrize(
    ("right_side", "regressors", "first_stage", "endogenous"),
    [
        ("[w ~ z]", "w", "z", "w"),
        ("[w~z+z2] + x", "w x", "x z z2", "w"),
        ("x + [w ~ C(g, levels=['c', 'a', 'b'])]", "x w", None, "w"),
        ("x + I(w*w) + w:x + [w ~ z]", "x I(w*w) w:x w", "x z", "w"),
        ("x + [w:x + w ~ z + z:x]", "x w:x w", "x z z:x", "w"),
        ("[np.round(w, 1) ~ z]", "np.round(w,1)", "z", "np.round(w,1)"),
        ("w * x + [w ~ z]", "w x w:x", "x z", "w"),
        ("x + [I(w/x) ~ z]", "x I(w/x)", "x z", "I(w/x)"),
        ("x + [w + w2 ~ z + z2]", "x w w2", "x z z2", "w w2"),
        ("x + [w ~ z] + z2 - x", "w z2", "z2 z", "w"),
    ],
)
def test_terms_get_their_roles(right_side, regressors, first_stage, endogenous):
    def join_names(names):
        return " ".join(name.replace(" ", "") for name in names if name != "Intercept")

    design = build_model(DATA, f"y ~ {right_side}").sample.design
    assert join_names(design.names[: -len(design.control_names)]) == regressors
    assert join_names(design.endogenous_names) == endogenous
    assert first_stage in (None, join_names(design.first_stage_design.names))


@pytest.mark.parametrize(
    "term",
    [
        "C(g, levels=['b', 'a', 'c'])",
        "matrix[:, 0]",
        "I(~(x > 0))",
        "I(x if True else ~(x > 0))",
        "Q('a [b ~ c]')",
        "I(g == '[')",
    ],
)
def test_python_brackets_and_tildes_are_not_instruments(term):
    data = dict(DATA.items()) | {"matrix": DATA[["x", "z2"]].to_numpy(), "a [b ~ c]": DATA.x}
    data["g"] = DATA.g.replace("c", "[") if "==" in term else DATA.g
    plain = build_model(data, f"y ~ {term} + w")
    instrumented = build_model(data, f"y ~ {term} + [w ~ z]")
    assert instrumented.exog_names == [*plain.exog_names, "residual(w)", "rank(w)"]
    np.testing.assert_array_equal(instrumented.exog[:, :-2], plain.exog)


@pytest.mark.parametrize(
    ("right_side", "message"),
    [
        ("x + [w ~ z", "not balanced"),
        ("x + [w]", "exactly one ~"),
        ("x + [w ~ z ~ z2]", "exactly one ~"),
        ("x + [w ~ ]", "no instrument after"),
        ("x + [w ~ 1]", "no instrument after"),
        ("x + [~ z]", "no endogenous term"),
        ("x + (w ~ z)", "square brackets"),
        ("x [w ~ z]", "square brackets"),
        ("x * [w ~ z]", "square brackets"),
        ("x + [w ~ z, z2]", "commas"),
        ("x + [w ~ z +]", "invalid"),
        ("x - [w ~ z]", "subtracts"),
        ("[w ~ z] + [w2 ~ z2]", "several brackets"),
        ("w + [w ~ z]", "both outside"),
        ("x + [w ~ x]", "x is both an instrument and a regressor"),
        ("z:g + [w ~ z]", "regressor, in z:g"),
        ("[w ~ I(w**2)]", "depends on the endogenous"),
        ("[w ~ y]", "outcome y cannot"),
        ("[w + w2 ~ z]", "fewer instruments"),
        ("[bs(w, df=4) ~ z]", "must be one column"),
        ("[g ~ z]", "discrete: it is a factor"),
        ("[weight ~ z]", "discrete: it has 3 distinct values"),
        ("[np.maximum(w, -0.75) ~ z]", "have the value -0.75"),
        (
            "[np.minimum(np.round(3 * w), 7) ~ z]",
            "the value 7, and at most 10.0% may share its max",
        ),
        ("[I(w - np.clip(w, -0.5, 2.5)) ~ z]", "the value 0, and at most 60.0% may share one"),
        ("0 + x + [w ~ z]", "needs an intercept"),
        ("x + [w ~ I(2 * x)]", "An instrument must vary.*collinear with x"),
        ("x + [w ~ I(0 * z)]", "An instrument must vary.*constant"),
        ("x + [I(x + z) ~ z2 + copy]", "must not be a linear function"),
        ("x + I(2 * x) + [w ~ z]", r"^I\(2 \* x\) is collinear with x"),
    ],
)
def test_invalid_formula_is_explained(right_side, message):
    with pytest.raises(ValueError, match=message):
        build_model(DATA.assign(copy=DATA.z), f"y ~ {right_side}").fit()


def test_years_of_schooling_match_a_manual_control_function():
    data = sq.datasets.load("mroz").query("hours > 0")
    formula = "np.log(wage) ~ exper + [educ ~ fatheduc + motheduc]"
    results = sq.CensoredQuantReg.from_formula(formula, data).fit()
    residuals = smf.ols("educ ~ exper + fatheduc + motheduc", data).fit().resid
    expected = smf.quantreg("np.log(wage) ~ exper + educ + v", data.assign(v=residuals)).fit()
    assert results.params["educ"] == pytest.approx(expected.params["educ"], abs=0.015)
    assert results.bse["educ"] == pytest.approx(expected.bse["educ"], rel=0.3)


def test_missing_instrument_drops_row():
    data = DATA.assign(z=DATA.z.mask(DATA.index < 7))
    results = build_model(data).fit()
    assert results.summary().right["Rows dropped"] == "7"
    pd.testing.assert_series_equal(results.params, build_model(DATA[7:]).fit().params)
    assert results.predict(data).notna().all()


def test_arrays_match_formula():
    data = DATA.assign(const=1.0, z=DATA.z.mask(DATA.index == 3))
    expected = build_model(data, "y ~ x + [w ~ z + z2]").fit()
    exog = data[["const", "x"]]
    options = {"side": "left", "limit": 0}
    labeled = sq.CensoredQuantReg(
        data.y, exog, endogenous=data.w[::-1], instruments=data[["z", "z2"]][::-1], **options
    ).fit()
    assert list(labeled.params.index) == ["const", *expected.params.index[1:]]
    np.testing.assert_allclose(labeled.predict(data), expected.predict(data))
    y, const, x, w, z, z2 = data[["y", "const", "x", "w", "z", "z2"]].to_numpy().T
    model = sq.CensoredQuantReg(
        y, np.c_[const, x], endogenous=w, instruments=np.c_[z, z2], **options
    )
    results = model.fit()
    assert model.exog_names == ["const", "x1", "w1", "residual(w1)", "rank(w1)"]
    np.testing.assert_allclose(results.bse, expected.bse)
    np.testing.assert_allclose(results.predict(np.c_[const, x, w]), expected.predict(data))
    np.testing.assert_allclose(results.predict(model.exog), results.fittedvalues)
    np.testing.assert_allclose(
        results.first_stage.compute_controls(np.c_[const, x, w, z, z2]),
        expected.first_stage.compute_controls(data),
    )
    with pytest.raises(ValueError, match="has 5 columns"):
        results.predict(np.c_[const, x, w, z, z2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endogenous": DATA.w}, "instruments= is missing"),
        ({"instruments": DATA.z}, "endogenous= is missing"),
        ({"endogenous": "w", "instruments": DATA.z}, "names columns"),
        ({"endogenous": DATA.w, "instruments": DATA.x}, "x is in more than one"),
        ({"endogenous": DATA.w, "instruments": DATA.z.to_numpy()[1:]}, "instruments has shape"),
    ],
)
def test_invalid_arrays_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        sq.CensoredQuantReg(DATA.y, DATA[["x"]].assign(const=1), **options)

import numpy as np
import pandas as pd
import pytest

from survquant.data.arrays import build_sample_from_arrays
from survquant.data.covariates import DesignBasis, RawCovariate
from survquant.data.formula import build_sample_from_formula
from survquant.data.selection import SelectedDesign
from survquant.data.terms import find_term_indices, parse_hypotheses

FORMULA = "time ~ np.log(age) + I(age > 50) + tsize * horTh + C(tgrade, Sum) + cens + pnodes"


@pytest.fixture
def sample(gbsg2):
    return build_sample_from_formula(FORMULA, gbsg2, {}, "right")


def test_gradient_equals_analytic_derivative(sample, gbsg2):
    age = RawCovariate(sample, "age")
    assert age.has_steps and age.is_separable
    expected = np.c_[np.zeros(len(gbsg2)), 1 / gbsg2.age]
    np.testing.assert_allclose(age.compute_gradient(), expected, rtol=1e-4)


def test_timedelta_covariate_is_continuous_in_days(data):
    data["stay"] = data.end - data.start
    stay = RawCovariate(build_sample_from_formula("time ~ np.log(stay)", data, {}, "right"), "stay")
    np.testing.assert_allclose(stay.compute_gradient()[:, 0], 1 / data.visits, rtol=1e-4)


def test_columns_at_category_include_interactions(sample, gbsg2):
    columns = RawCovariate(sample, "horTh").build_columns_at(1)
    np.testing.assert_array_equal(columns, np.c_[np.ones(len(gbsg2)), gbsg2.tsize])


def test_readers_recover_raw_values(sample, gbsg2):
    new_data = gbsg2.assign(tsize=gbsg2.tsize.mask(gbsg2.index == 0))
    exog = sample.build_rows(new_data).exog
    for covariate in RawCovariate.list_from_sample(sample):
        values = covariate.values
        decoded = np.take(covariate.labels, values.astype(int)) if covariate.labels else values
        np.testing.assert_array_equal(decoded, gbsg2[covariate.name])
        expected = np.r_[np.nan, values[1:]]
        np.testing.assert_array_equal(covariate.reader.read(exog, new_data), expected)


def test_basis_works_without_rows(sample):
    basis = DesignBasis(sample.design.remove_rows(), "age")
    np.testing.assert_array_equal(basis(np.array([40.0, 60])), np.c_[[0, 1], np.log([40, 60])])


def test_selected_formula_design_needs_only_selected_covariates(sample, gbsg2):
    names = ["Intercept", "C(tgrade, Sum)[S.II]", "tsize:horTh[T.yes]"]
    indices = find_term_indices(names, sample.design.names)
    design = SelectedDesign(sample.design, indices)
    for candidate in (design, design.remove_rows()):
        exog = candidate.build_rows(gbsg2[["tgrade", "tsize", "horTh"]]).exog
        np.testing.assert_array_equal(exog, sample.exog[:, indices])


def test_selected_array_design_accepts_selected_or_all_columns(rng):
    exog = np.c_[np.ones(20), rng.normal(size=(20, 5))]
    design = SelectedDesign(build_sample_from_arrays(exog[:, 1], exog, "right").design, [0, 3])
    for new_data in (exog, exog[:, [3]], pd.DataFrame({"x3": exog[:, 3]})):
        np.testing.assert_array_equal(design.build_rows(new_data).exog, exog[:, [0, 3]])


def test_hypothesis_has_contrasts_and_null_values():
    hypothesis = parse_hypotheses("a - b = 2", ["a", "b"])
    assert hypothesis.contrasts.tolist() == [[1, -1]]
    assert hypothesis.null_values.tolist() == [2]

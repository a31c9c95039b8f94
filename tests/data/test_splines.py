"""B-splines beyond the fitted range."""

import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import survquant as sq

X = np.linspace(0, 10, 41)


def build_design(term):
    return sq.CensoredQuantReg.from_formula(f"y ~ {term}", {"y": X, "x": X}).sample.design


def test_basis_is_patsys_inside_and_its_tangent_outside():
    design = build_design("bs(x, knots=[4]) - 1")
    assert_allclose(design.build_rows({"x": X}).exog, patsy.bs(X, knots=[4]))
    basis = BSpline([0] * 4 + [4] + [10] * 4, np.eye(5)[:, 1:], 3)
    expected = basis([0, 10]) + basis([0, 10], nu=1) * [[-1], [2]]
    assert_allclose(design.build_rows({"x": [-1, 12]}).exog, expected, atol=1e-5)


def test_distant_value_is_an_error_unless_the_bounds_include_it():
    with pytest.raises(ValueError, match=r"bs\(x, df=4\).*from 0 to 10.*value 30"):
        build_design("bs(x, df=4)").build_rows({"x": [30]})
    exog = build_design("bs(x, df=4, upper_bound=30)").build_rows({"x": [30]}).exog
    assert_allclose(exog, [[1, 0, 0, 0, 1]])

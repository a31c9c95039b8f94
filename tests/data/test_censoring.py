import numpy as np

from survquant.data.censoring import LeftCensoring, RightCensoring


def test_reflection_swaps_and_negates_the_bounds():
    right = RightCensoring(np.array([1.0, 2.0]), np.array([True, False]), limit=np.full(2, 2.0))
    np.testing.assert_array_equal(right.bounds, [[1, 2], [1, np.inf]])
    left = right.reflect()
    assert isinstance(left, LeftCensoring)
    np.testing.assert_array_equal(left.bounds, [[-1, -np.inf], [-1, -2]])
    np.testing.assert_array_equal(left.limit, [-2, -2])
    np.testing.assert_array_equal(left.reflect().bounds, right.bounds)

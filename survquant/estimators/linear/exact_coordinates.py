"""What the unsmoothed estimators share: the exact solver's coordinates."""

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.solvers.estimating_equation import TIE_TOLERANCE


class ExactCoordinates:
    """The whitened design and the scaled outcome, with the events before the censored rows."""

    def __init__(self, sample: Sample, whitening_matrix: Array, outcome_scale: float) -> None:
        self.whitening_matrix = whitening_matrix
        self.outcome_scale = outcome_scale
        self.order = np.argsort(~sample.status, kind="stable")
        self.status = sample.status[self.order]
        self.event_count = int(sample.status.sum())
        self.columns = whitening_matrix.T @ sample.exog[self.order].T
        self.origin = np.zeros(len(whitening_matrix))
        self.center = 0.0
        if (constant := sample.constant_index) is not None:
            self.center = float(sample.endog[self.order[self.event_count // 2]])
            self.origin[constant] = self.center / sample.exog[0, constant]
        self.outcome = self.scale_outcome(sample.endog)
        # The largest change of each coefficient under a whitened step of unit length.
        self.sensitivities = np.linalg.norm(whitening_matrix, axis=1)

    def scale_outcome(self, values: Array) -> Array:
        """Convert one value for each row of the sample to the solver's scale and order."""
        return (values[self.order] - self.center) / self.outcome_scale

    def unwhiten_coefficients(self, whitened: Array) -> Array:
        """Convert the solver's coefficients to the sample's."""
        coefficients = self.origin + self.outcome_scale * whitened @ self.whitening_matrix.T
        # At a point mass slopes are exactly zero, which whitening perturbs by rounding error.
        is_zero = np.abs(coefficients) < 1e-13 * self.outcome_scale * self.sensitivities
        return np.where(is_zero, 0.0, coefficients)

    def whiten_coefficients(self, coefficients: Array) -> Array:
        """Convert the sample's coefficients to the solver's."""
        offsets = (coefficients - self.origin).T
        return np.linalg.solve(self.whitening_matrix, offsets).T / self.outcome_scale


def compute_exact_at_risk(residuals: Array) -> Array:
    """Return one for positive scaled `residuals`, zero for negative ones and a half for ties."""
    return (np.sign(residuals) * (np.abs(residuals) > TIE_TOLERANCE) + 1) / 2

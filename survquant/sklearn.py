"""The linear model as a scikit-learn regressor. It needs the extra "sklearn"."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.core.whitening import find_independent_columns
from survquant.data.censoring import CENSORING_TYPES
from survquant.data.held_out import censor_at_limits
from survquant.models.linear import CensoredQuantReg
from survquant.survival.validation import Comparison, HeldOutRows

__all__ = ["CensoredQuantileRegressor"]


class CensoredQuantileRegressor(RegressorMixin, BaseEstimator):
    """Linear quantile regression for a censored outcome, for pipelines and model selection.

    The target `y` is scikit-survival's structured array, whose boolean field is True where the
    time was observed; a DataFrame with those two columns; or a plain vector, which is uncensored
    unless there is a `limit`. A sparse `X` is converted to a dense array.

    Parameters
    ----------
    quantile : float
        The level, strictly between 0 and 1.
    method : str
        As for `CensoredQuantReg.fit`. It must be "auto" with a `penalty`.
    penalty : {"lasso", "scad", "mcp"}, optional
        Select among the features, as `CensoredQuantReg.fit_regularized` does.
    alpha : "cv" or float
        The size of the `penalty`. "cv" chooses it by cross-validation within `fit`. A number
        without a `penalty` selects the lasso.
    fit_intercept : bool
    log_outcome : bool
        Fit a linear quantile to the log of `y`. Predictions and `limit` stay in the units of `y`.
    side : {"right", "left"}
        The side on which the outcome is censored.
    limit : float, optional
        A known censoring point.
    n_jobs : int, optional
        The number of workers for ``alpha="cv"``.

    Attributes
    ----------
    coef_ : ndarray
        One for each feature; NaN if it is not identified. Without a penalty, the feature with the
        most nonzero values among linearly dependent ones gets zero. For a full set of dummies that
        is the most frequent category, whose prediction an unknown category then shares.
    intercept_ : float
    results_ : QuantileResults or RegularizedResults
        The fit, with its summary and inference. It lacks the dependent features.
    n_features_in_ : int
    feature_names_in_ : ndarray
        If `X` had column names.

    Examples
    --------
    >>> y = np.rec.fromarrays([data.cens == 1, data.time], names=["event", "time"])
    >>> regressor = CensoredQuantileRegressor(0.25, log_outcome=True).fit(data[["age", "tsize"]], y)
    """

    def __init__(
        self,
        quantile: float = 0.5,
        *,
        method: str = "auto",
        penalty: str | None = None,
        alpha: str | float = "cv",
        fit_intercept: bool = True,
        log_outcome: bool = False,
        side: str = "right",
        limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.quantile = quantile
        self.method = method
        self.penalty = penalty
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.log_outcome = log_outcome
        self.side = side
        self.limit = limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the quantile.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : structured array or array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Sampling weights. The fit does not depend on their scale.

        Returns
        -------
        self
        """
        self._validate_options()
        X = validate_data(self, X, accept_sparse="csr", dtype=float, ensure_min_samples=2)
        exog = self._build_exog(X)
        endog, status, weights = self._read_target(exog, y, sample_weight)
        self._column_indices = np.arange(exog.shape[1])
        if self._penalty is None and len(exog) > exog.shape[1]:
            self._column_indices = self._select_columns(exog[weights > 0])
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        names = np.array(["Intercept"] * self.fit_intercept + list(names))
        frame = pd.DataFrame(exog[:, self._column_indices], columns=names[self._column_indices])
        limit = None if self.limit is None else self._transform(np.float64(self.limit))
        if limit is not None and (endog > limit if self.side == "left" else endog < limit).all():
            limit = None  # as in a fold whose rows do not reach it
        model = CensoredQuantReg(endog, frame, status, side=self.side, limit=limit, weights=weights)
        if self._penalty is None:
            self.results_: Any = model.fit(self.quantile, method=self.method)
        else:
            self.results_ = model.fit_regularized(
                self.quantile, penalty=self._penalty, alpha=self.alpha, n_jobs=self.n_jobs
            )
        coefficients = np.zeros(exog.shape[1])
        coefficients[self._column_indices] = self.results_.params
        self.intercept_ = float(coefficients[0]) if self.fit_intercept else 0.0
        self.coef_ = coefficients[self.fit_intercept :]
        return self

    def predict(self, X: Any) -> Array:
        """Predict the quantile of the uncensored outcome; NaN where it is not identified.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        exog = self._read_features(X)
        predictions = self.results_.predict(exog)
        return np.exp(predictions) if self.log_outcome else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fraction of a constant prediction's pinball loss that the model removes.

        It is scikit-learn's ``d2_pinball_score``, in the units of `y` and corrected for censoring
        as in `QuantileResults.evaluate_predictions`. A prediction that is not identified counts at
        the solver's value, so that every model is scored on the same rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : structured array or array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
            At most one, and higher is better.
        """
        exog = self._read_features(X)
        endog, status, weights = self._read_target(exog, y, sample_weight)
        predictions = (exog @ self.results_._fit.unmasked_values[0])[weights > 0]
        if self.log_outcome:
            with np.errstate(over="ignore"):
                endog = np.exp(endog)
                predictions = np.exp(predictions)
        intercept = pd.DataFrame({"Intercept": np.ones(len(exog))})
        sample = CensoredQuantReg(endog, intercept, status, side=self.side, weights=weights).sample
        if self.limit is not None:
            limits = CENSORING_TYPES[self.side].convert_limit(np.array([self.limit], float))
            sample = censor_at_limits(sample, limits)
        rows = HeldOutRows.from_sample(sample, np.ones(sample.nobs, bool))
        loss = Comparison(rows, predictions, self.quantile).compute_pinball_loss()
        null_loss = rows.compute_null_loss(self.quantile)
        return 1 - loss / null_loss if null_loss else float(loss == 0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _penalty(self) -> str | None:
        return self.penalty or (None if self.alpha == "cv" else "lasso")

    def _validate_options(self) -> None:
        if np.ndim(self.quantile):
            raise ValueError(f"quantile must be one level; got {self.quantile!r}.")
        if self.limit is not None and np.ndim(self.limit):
            raise ValueError("limit must be a number. For other limits, use CensoredQuantReg.")
        if self._penalty and self.method != "auto":
            raise ValueError(f"method={self.method!r} does not support a penalty.")

    def _select_columns(self, exog: Array) -> Array:
        """Return the indices of independent columns, preferring the intercept and sparse ones."""
        nonzero_counts = np.count_nonzero(exog, axis=0)
        nonzero_counts[: self.fit_intercept] = -1
        order = np.argsort(nonzero_counts, kind="stable")
        return np.sort(order[find_independent_columns(exog[:, order])])

    def _build_exog(self, X: Any) -> Array:
        if sparse.issparse(X):
            row_count, feature_count = X.shape
            validate_memory(
                2 * row_count * feature_count,
                f"A dense copy of X, with {row_count:,} rows and {feature_count:,} features",
                "Use fewer features.",
            )
            X = X.toarray()
        return np.column_stack([np.ones(len(X)), X]) if self.fit_intercept else X

    def _read_features(self, X: Any) -> Array:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        return self._build_exog(X)[:, self._column_indices]

    def _read_target(self, X: Array, y: Any, weights: Any) -> tuple[Array, Array | None, Array]:
        """Return the outcome on the fitted scale, the status and the weights."""
        if y is None:
            raise ValueError("The regressor requires y to be passed, but the target y is None.")
        if isinstance(y, pd.DataFrame) and y.shape[1] == 2:
            y = y.to_records(index=False)
        status = None
        if fields := getattr(getattr(y, "dtype", None), "names", None):
            events = [name for name in fields if y.dtype[name].kind == "b"]
            if len(fields) != 2 or len(events) != 1:
                raise ValueError(
                    f"A structured y needs a boolean event field and a time field; got {y.dtype}."
                )
            status = y[events[0]]
            y = y[fields[fields[0] == events[0]]]
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        weights = np.ones(len(X)) if weights is None else weights
        weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
        check_consistent_length(X, y, weights)
        if not weights.any():
            raise ValueError("sample_weight is zero in every row.")
        return self._transform(column_or_1d(y, warn=True)), status, column_or_1d(weights)

    def _transform(self, outcome: Any) -> Any:
        if self.log_outcome and outcome.min() <= 0:
            raise ValueError(f"log_outcome needs a positive y and limit; got {outcome.min():g}.")
        return np.log(outcome) if self.log_outcome else outcome

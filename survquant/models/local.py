"""The local polynomial model."""

from typing import Any

from survquant.core.typing import Levels
from survquant.core.validation import validate_choice
from survquant.data.clusters import validate_one_way
from survquant.data.levels import is_scalar_level, parse_levels
from survquant.estimators.local.estimator import LOCAL_ESTIMATORS
from survquant.models.base import BaseModel
from survquant.results.local import LocalQuantileResults


class LocalCensoredQuantReg(BaseModel):
    """Local polynomial quantile regression for a censored outcome.

    List each covariate once: the fit estimates curvature and interactions itself. Factors and
    binary columns are discrete, and up to 10 others are continuous. A constant is ignored.

    Parameters
    ----------
    endog, exog, status, side, limit, weights, freq_weights, groups
        As for `CensoredQuantReg`.

    Examples
    --------
    >>> data = sq.datasets.load("gbsg2")
    >>> model = sq.LocalCensoredQuantReg.from_formula("Surv(time, cens) ~ age + horTh", data)
    >>> print(model.fit(q=0.25).average_derivative().summary())
    """

    def fit(
        self,
        q: Levels = 0.5,
        *,
        method: str = "martingale",
        degree: int | None = None,
        span: float | str | None = None,
        bandwidth: Any = None,
        kernel: str = "epanechnikov",
        censoring_degree: int = 1,
        censoring_span: float | None = None,
        censoring_bandwidth: Any = None,
        n_jobs: int | None = None,
    ) -> LocalQuantileResults:
        """Select the identified rows and the span. The local fits run when the results need them.

        Parameters
        ----------
        q : float or sequence of float
            Levels of the uncensored outcome, strictly between 0 and 1.
        method : {"martingale", "ipcw"}
            "martingale" solves Peng and Huang's equation in each window. "ipcw" is Kong, Linton and
            Xia's estimator, whose inverse probability weights are biased under heavy censoring.
        degree : int, optional
            The degree of the local polynomial. By default 2 for curves and additive components,
            3 for average derivatives and 1 for a single index.
        span : float or "cv", optional
            The fraction of the rows in a window. By default it depends on the sample size and,
            except for "ipcw", on the estimated smoothing bias. "cv" minimizes prediction error.
        bandwidth : float, sequence or dict, optional
            Fixed windows instead: half-widths in the units of the continuous covariates.
        kernel : {"epanechnikov", "uniform", "triangular"}
            "uniform" is the paper's box. The others are spherical.
        censoring_degree, censoring_span, censoring_bandwidth
            The same for the Kaplan-Meier estimate of the censoring distribution.
        n_jobs : int, optional
            The number of workers. By default that of ``joblib.parallel_config``, or every core.

        Returns
        -------
        LocalQuantileResults
        """
        validate_choice("method", method, tuple(LOCAL_ESTIMATORS))
        validate_one_way(self.sample.groups, "The local model")
        estimator = LOCAL_ESTIMATORS[method](
            degree=degree,
            span=span,
            bandwidth=bandwidth,
            kernel=kernel,
            censoring_degree=censoring_degree,
            censoring_span=censoring_span,
            censoring_bandwidth=censoring_bandwidth,
            n_jobs=n_jobs,
        )
        fit = estimator.fit(self.sample, parse_levels(q))
        return LocalQuantileResults(self, fit, is_scalar_level=is_scalar_level(q))

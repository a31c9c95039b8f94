"""The linear model."""

from collections.abc import Sequence
from typing import Any, overload

from survquant.core.threads import use_threads
from survquant.core.typing import Array, Levels
from survquant.data.clusters import validate_one_way
from survquant.data.instruments import has_instruments
from survquant.data.levels import is_scalar_level, parse_levels
from survquant.estimators.linear.absorbed.estimator import create_absorbed_estimator
from survquant.estimators.linear.diagnostics import diagnose_fit, suggest_levels
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.instrumented.estimator import InstrumentedEstimator
from survquant.estimators.linear.penalized.estimator import PenalizedEstimator
from survquant.estimators.linear.registry import create_estimator
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator
from survquant.inference.analytic import AnalyticInference
from survquant.models.marginal import MarginalModel
from survquant.reporting.messages import emit_diagnostics
from survquant.results.absorbed import AbsorbedProcessResults, AbsorbedResults
from survquant.results.instrumented import InstrumentedProcessResults, InstrumentedResults
from survquant.results.linear import QuantileProcessResults, QuantileResults
from survquant.results.penalized import RegularizedProcessResults, RegularizedResults


class CensoredQuantReg(MarginalModel):
    """Linear quantile regression for a censored outcome, from arrays or by `from_formula`.

    Parameters
    ----------
    endog : array-like
        The outcome as recorded: the censoring point in censored rows.
    exog : array-like
        The design matrix, with its constant.
    status : array-like, optional
        1 or True where the outcome was observed, 0 or False where it was censored.
    side : {"right", "left"}
        The side on which the outcome is censored.
    limit : float, array-like or a pair of them, optional
        A known censoring point, or ``(lower, upper)``, on the scale of `endog`. It replaces
        `status`.
    entry : array-like, optional
        For delayed entry, the time from which each row was observed, on the scale of `endog`. Rows
        with ``endog <= entry`` are dropped and counted.
    upper : array-like, optional
        For interval censoring, the upper bounds, with `endog` as the lower bounds. Equal bounds are
        exact, and a missing or infinite bound is open.
    landmark : float, optional
        Condition on survival to this time. Rows that exit by then are dropped and counted.
    cause : int, str or list of them, optional
        For competing risks, the code in `status` of the cause of interest.
    censored : int, str or list of them, optional
        With `cause`, the code of censoring; by default 0. Every other code is a competing cause.
    weights : array-like, optional
        Sampling weights. The results do not depend on their scale.
    freq_weights : array-like, optional
        Counts of repeated rows, with a total of up to 20 million. The results are those of the
        repeated rows, but fitted values and residuals have one value for each row of `exog`.
    groups : array-like, optional
        Cluster labels, for standard errors and resampling. Two columns give two-way clusters.
    absorb : array-like, optional
        A factor whose categories, or units, each get a fixed effect instead of the intercept.
        Without `groups`, the units are the clusters.
    missing : {"drop", "raise"}
        Whether a row with a missing value is dropped, or is an error.
    endogenous, instruments : array-like, optional
        Continuous endogenous regressors, and their excluded instruments. Neither is in `exog`.

    Examples
    --------
    >>> data = sq.datasets.load("gbsg2")
    >>> model = sq.CensoredQuantReg.from_formula("Surv(np.log(time), cens) ~ horTh + age", data)
    >>> print(model.fit(q=0.25).summary())
    """

    @overload
    def fit(self, q: float = 0.5, **options: Any) -> QuantileResults: ...
    @overload
    def fit(self, q: Sequence[float] | Array, **options: Any) -> QuantileProcessResults: ...
    def fit(  # type: ignore[misc]
        self,
        q: Levels = 0.5,
        *,
        method: str = "auto",
        bandwidth: float | None = None,
        kernel: str = SmoothedEstimator.kernel,
        grid: Levels | None = None,
        rule: str | None = None,
        tol: float = SmoothedEstimator.tol,
        maxiter: int = SmoothedEstimator.maxiter,
        start_params: Any = None,
    ) -> QuantileResults | QuantileProcessResults:
        """Fit one level or several.

        Parameters
        ----------
        q : float or sequence of float
            Levels of the uncensored outcome, strictly between 0 and 1.
        method : {"auto", "smooth", "single-level", "peng-huang", "powell", "self-consistent"}
            "smooth" is He, Pan, Tan and Zhou's smoothed process, which assumes linear quantiles at
            all lower levels too. "single-level" is Wang and Wang's redistribution of mass, which
            assumes a linear quantile at `q` alone. "auto" tests the lower levels, and uses the
            first unless the data reject it; with `grid` or `rule` it is "smooth". "peng-huang" is
            the process without smoothing, and takes only `grid` and `rule`. "powell" needs a known
            `limit`, and takes none of the options below. "self-consistent" assumes linear quantiles
            at all levels, and takes `tol` and `maxiter`. It is what "auto" uses for intervals, and
            for two limits unless the data reject linearity, in which case it uses "powell".
            With `absorb` there are only "smooth" and the default, "jackknife", which corrects its
            bias in short panels.
        bandwidth : float, optional
            In the outcome's units, for every level. By default it is chosen for each level.
        kernel : {"gaussian", "logistic", "uniform", "epanechnikov", "triangular"}
        grid : sequence of float, optional
            The levels at which the process is solved, to reproduce published results.
        rule : {"trapezoid", "left"}, optional
            The quadrature of the hazard between them. "left" is the papers' rule, and the default
            of "peng-huang" with a `grid`, or on censored data of up to 10,000 rows.
        tol : float
            The solver's tolerance, approximately in standard errors.
        maxiter : int
            The maximum number of iterations at one level.
        start_params : array-like, optional
            Accepted at one level because statsmodels' `MICE` passes it. It has no effect.

        Returns
        -------
        QuantileResults or QuantileProcessResults
            The first for a number `q`, the second for a sequence.

        Raises
        ------
        IdentificationError
            If `q` is one level that is not identified. Among several, it is NaN with a warning.
        """
        levels = parse_levels(q)
        if start_params is not None and not is_scalar_level(q):
            raise ValueError(
                f"start_params, which statsmodels' MICE passes, needs one level; got q={q!r}. For "
                "several levels, fit each imputed data set and call survquant.pool_results."
            )
        is_absorbed = self.sample.absorbed is not None
        estimator = (create_absorbed_estimator if is_absorbed else create_estimator)(
            method,
            self.sample.censoring.side,
            bandwidth=bandwidth,
            kernel=kernel,
            grid=grid,
            rule=rule,
            tol=tol,
            maxiter=maxiter,
        )
        results_class = QuantileResults if is_scalar_level(q) else QuantileProcessResults
        if is_absorbed:
            results_class = AbsorbedResults if is_scalar_level(q) else AbsorbedProcessResults
        if has_instruments(self.sample):
            estimator = InstrumentedEstimator(second_stage=estimator)
            results_class = (
                InstrumentedResults if is_scalar_level(q) else InstrumentedProcessResults
            )
        with use_threads(self.sample.exog.size):
            fit = estimator.fit(self.sample, levels)
        self._emit_diagnostics(fit, is_scalar_level(q))
        return results_class(self, fit, list(range(len(levels))), AnalyticInference(fit))

    @overload
    def fit_regularized(self, q: float = 0.5, **options: Any) -> RegularizedResults: ...
    @overload
    def fit_regularized(
        self, q: Sequence[float] | Array, **options: Any
    ) -> RegularizedProcessResults: ...
    def fit_regularized(  # type: ignore[misc]
        self,
        q: Levels = 0.5,
        *,
        penalty: str = PenalizedEstimator.penalty,
        alpha: str | float | Sequence[float] | Array = PenalizedEstimator.alpha,
        unpenalized: Any = (),
        folds: int | None = None,
        criterion: str = PenalizedEstimator.criterion,
        seed: int = 0,
        n_jobs: int | None = None,
        bandwidth: float | None = None,
        kernel: str = PenalizedEstimator.kernel,
        grid: Levels | None = None,
        rule: str | None = None,
        tol: float = PenalizedEstimator.tol,
        maxiter: int = PenalizedEstimator.maxiter,
    ) -> RegularizedResults | RegularizedProcessResults:
        """Select among many covariates, even more than there are rows, by a sparse penalty.

        The penalty applies to standardized columns, and never to the intercept. Coefficients are
        reported in the data's own units.

        Parameters
        ----------
        q : float or sequence of float
            Levels of the uncensored outcome, strictly between 0 and 1.
        penalty : {"lasso", "scad", "mcp"}
            The lasso shrinks every coefficient. SCAD and MCP do not shrink the large ones, and
            select fewer columns.
        alpha : "cv", float or sequence of float
            The size of the penalty, which then grows with the level. It has no units. "cv"
            cross-validates an automatic path, and a sequence its own values.
        unpenalized : str, int or list of them
            Columns or formula terms that are always included, by name or by index.
        folds : int, optional
            For cross-validation; five by default. They are stratified on status, and keep
            clusters whole.
        criterion : {"check", "marginal-check", "deviance"}
            What cross-validation minimizes: the censored check loss; the same for censoring that
            is independent of the covariates; or the paper's absolute deviance residuals, which
            need a substantial fraction of censored rows to rank fits.
        seed : int
            The same seed gives the same folds, in any order of rows and on any number of workers.
        n_jobs : int, optional
            The number of workers. By default that of ``joblib.parallel_config``, or every core.
        bandwidth, kernel, grid, rule, tol, maxiter
            As for `fit` with the smoothed process.

        Returns
        -------
        RegularizedResults or RegularizedProcessResults
            The first for a number `q`, the second for a sequence.

        Raises
        ------
        IdentificationError
            If `q` is one level that is not identified. Among several, it is NaN with a warning.

        Examples
        --------
        >>> s = sq.datasets.simulate_linear(400, 1000, nonzero=10)
        >>> model = sq.CensoredQuantReg(s.endog, s.exog, s.status)
        >>> model.fit_regularized(q=0.5, penalty="mcp").selected
        """
        levels = parse_levels(q)
        validate_one_way(self.sample.groups, "fit_regularized")
        fit = PenalizedEstimator(
            penalty=penalty,
            alpha=alpha,
            unpenalized=unpenalized,
            folds=folds,
            criterion=criterion,
            seed=seed,
            n_jobs=n_jobs,
            bandwidth=bandwidth,
            kernel=kernel,
            grid=grid,
            rule=rule,
            tol=tol,
            maxiter=maxiter,
        ).fit(self.sample, levels)
        self._emit_diagnostics(fit, is_scalar_level(q))
        results_class = RegularizedResults if is_scalar_level(q) else RegularizedProcessResults
        return results_class(self, fit, list(range(len(levels))))

    def _emit_diagnostics(self, fit: LinearFit, is_scalar: bool) -> None:
        """Warn about `fit`, or raise if its single level is not identified."""
        diagnostics = list(diagnose_fit(fit, range(len(fit.levels))))
        if any(diagnostic.is_warning for diagnostic in diagnostics):
            diagnostics += suggest_levels(fit)
            is_error = is_scalar and not fit.identification.is_reported[0]
            emit_diagnostics(diagnostics, fit.levels, self.sample.censoring.side, is_error=is_error)

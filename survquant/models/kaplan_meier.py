"""The conditional Kaplan-Meier model."""

from typing import Any

from survquant.core.validation import validate_choice, validate_integer
from survquant.data.censoring import CensoringFeature
from survquant.estimators.base import prepare_sample
from survquant.models.base import BaseModel
from survquant.results.kaplan_meier import KaplanMeierResults
from survquant.smoothing.covariates import LocalCovariates
from survquant.smoothing.settings import KERNELS, WindowOptions, validate_span
from survquant.survival.settings import SurvivalSettings
from survquant.survival.strata import Stratification

_SUPPORTED_CENSORING = frozenset(
    {CensoringFeature.ONE_SIDED, CensoringFeature.DELAYED_ENTRY, CensoringFeature.COMPETING_RISKS}
)


class ConditionalKaplanMeier(BaseModel):
    """The survival curve given covariates: Kaplan and Meier's, with local polynomial weights.

    These are equations (5) and (6) of Kong, Linton and Xia, with negative weights set to zero.
    Degree 0 is Beran's estimator. Factors and binary columns form strata. With `entry`, a row is at
    risk from its entry. With `cause`, the estimate is Aalen and Johansen's cumulative incidence.

    Parameters
    ----------
    endog, exog, status, side, limit, entry, landmark, cause, censored
        As for `CensoredQuantReg`. A constant column is ignored.
    weights, freq_weights, groups, missing
        As for `CensoredQuantReg`.
    """

    def fit(
        self,
        *,
        degree: int = 1,
        span: float | None = None,
        bandwidth: Any = None,
        kernel: str = "epanechnikov",
    ) -> KaplanMeierResults:
        """Validate the data and options. The curves are computed when the results need them.

        Parameters
        ----------
        degree : int
            The degree of the local polynomial that gives the weights.
        span : float, optional
            The fraction of a stratum's rows in a window. By default it depends on their number.
        bandwidth : float, sequence or dict, optional
            Fixed windows instead: half-widths in the units of the continuous covariates.
        kernel : {"epanechnikov", "uniform", "triangular"}
            "uniform" is the paper's box. The others are spherical.

        Returns
        -------
        KaplanMeierResults
        """
        validate_integer("degree", degree, minimum=0)
        validate_span("span", span, bandwidth)
        validate_choice("kernel", kernel, KERNELS)
        sample = prepare_sample(self.sample, _SUPPORTED_CENSORING, type(self).__name__)
        covariates = LocalCovariates(sample)
        half_widths = covariates.standardize_bandwidth("bandwidth", bandwidth)
        options = WindowOptions(degree, span, half_widths, kernel)
        stratification = Stratification.from_covariates(
            covariates, options, SurvivalSettings(), pools_small_cells=False
        )
        return KaplanMeierResults(self, stratification)

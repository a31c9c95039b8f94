"""The linear model's marginal and counterfactual quantiles."""

from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from survquant.core.threads import use_threads
from survquant.core.typing import Array, Levels
from survquant.data.levels import is_scalar_level, parse_levels
from survquant.effects.marginal.effect import MarginalEffect
from survquant.effects.marginal.estimands import Estimand, EstimandBuilder
from survquant.models.base import BaseModel
from survquant.results.effects import emit_effect_diagnostics
from survquant.results.marginal import MarginalCurves, MarginalResults


class MarginalModel(BaseModel):
    """The methods of `CensoredQuantReg` that fit every level and average over the covariates."""

    @overload
    def estimate_marginal_quantiles(
        self, q: float = 0.5, data: Any = None, *, scale: str = "latent"
    ) -> MarginalResults: ...
    @overload
    def estimate_marginal_quantiles(
        self, q: Sequence[float] | Array, data: Any = None, *, scale: str = "latent"
    ) -> MarginalCurves: ...
    def estimate_marginal_quantiles(
        self, q: Levels = 0.5, data: Any = None, *, scale: str = "latent"
    ) -> MarginalResults | MarginalCurves:
        """Estimate quantiles of the outcome over the sample's covariates, or over others.

        Parameters
        ----------
        q : float or sequence of float
            Levels of the marginal distribution, strictly between 0 and 1.
        data : DataFrame, dict or array, optional
            Counterfactual covariates. If they have the rows of the model's data, as
            ``data.assign(dose=2 * data.dose)`` does, they keep their weights and clusters, and
            their sampling error is included. Other rows are a fixed, equally weighted population.
        scale : {"latent", "observed", "original"}
            Quantiles of the uncensored outcome, or of the outcome censored at the model's `limit`.
            "original" is the first, with the log on the formula's left side inverted.

        Returns
        -------
        MarginalResults or MarginalCurves
            The first for a number `q`, the second for a sequence.

        Raises
        ------
        IdentificationError
            If `q` is one level that is not identified. Among several, it is NaN with a warning.
        """
        return self._estimate_effect(q, scale, lambda builder: builder.build_marginal(data))

    @overload
    def estimate_treatment_effect(
        self, treatment: str, q: float = 0.5, target: str = "all", *, scale: str = "latent"
    ) -> MarginalResults: ...
    @overload
    def estimate_treatment_effect(
        self,
        treatment: str,
        q: Sequence[float] | Array,
        target: str = "all",
        *,
        scale: str = "latent",
    ) -> MarginalCurves: ...
    def estimate_treatment_effect(
        self, treatment: str, q: Levels = 0.5, target: str = "all", *, scale: str = "latent"
    ) -> MarginalResults | MarginalCurves:
        """Estimate the difference between the quantiles of the two potential outcomes.

        The effect is causal if the model's covariates include every confounder.

        Parameters
        ----------
        treatment : str
            A covariate with two values, of which the second is the treatment: 1, True, or the
            category that is not the reference. It may appear in interactions and transforms.
        q, scale
            As for `estimate_marginal_quantiles`.
        target : {"all", "treated"}
            The rows over whose covariates both distributions are averaged.

        Returns
        -------
        MarginalResults or MarginalCurves
            The first for a number `q`, the second for a sequence.
        """
        return self._estimate_effect(
            q, scale, lambda builder: builder.build_treatment_effect(treatment, target)
        )

    @overload
    def decompose_gap(
        self, group: Any, q: float = 0.5, *, scale: str = "latent"
    ) -> MarginalResults: ...
    @overload
    def decompose_gap(
        self, group: Any, q: Sequence[float] | Array, *, scale: str = "latent"
    ) -> MarginalCurves: ...
    def decompose_gap(
        self, group: Any, q: Levels = 0.5, *, scale: str = "latent"
    ) -> MarginalResults | MarginalCurves:
        """Split the gap between two groups' quantiles into composition and structure.

        The model is fitted in each group. The counterfactual has the first group's coefficients
        and the second's covariates. "composition" is the counterfactual minus the first group,
        "structure" is the second group minus the counterfactual, and "total" is their sum.

        Parameters
        ----------
        group : str, Series or array
            A column with two values, in sorted order or in that of a pandas Categorical.
        q, scale
            As for `estimate_marginal_quantiles`.

        Returns
        -------
        MarginalResults or MarginalCurves
            The first for a number `q`, the second for a sequence.
        """
        return self._estimate_effect(q, scale, lambda builder: builder.build_decomposition(group))

    def _estimate_effect(
        self, q: Levels, scale: str, build_estimand: Callable[[EstimandBuilder], Estimand]
    ) -> MarginalResults | MarginalCurves:
        levels = parse_levels(q)
        with use_threads(self.sample.exog.size):
            estimand = build_estimand(EstimandBuilder(self.sample, levels, scale))
            info = estimand.statistic.transform.rename_outcome(self.sample.info)
            effect = MarginalEffect.from_estimand(estimand, info)
        reported = effect.joint.value[: effect.difference_count or None]
        is_error = is_scalar_level(q) and bool(np.isnan(reported).all())
        emit_effect_diagnostics(effect.contexts, is_error=is_error)
        results_class = MarginalResults if is_scalar_level(q) else MarginalCurves
        return results_class(effect, list(range(len(levels))), effect.difference_count > 0)

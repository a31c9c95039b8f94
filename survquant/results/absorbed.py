"""Results of `CensoredQuantReg.fit` for a model with absorbed fixed effects."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd

from survquant.core.arrays import rearrange_quantiles
from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array, LabeledMatrix, LabeledVector
from survquant.data.absorbed import read_units
from survquant.data.design import label_rows
from survquant.data.frames import collect_lazy_frame
from survquant.estimators.base import Estimator
from survquant.estimators.linear.absorbed.fit import AbsorbedFit
from survquant.reporting.messages import emit_diagnostics
from survquant.results.labels import index_levels
from survquant.results.linear import QuantileProcessResults, QuantileResults
from survquant.results.linear_inference import InferenceResults
from survquant.results.observed_scale import (
    censor_quantiles,
    read_prediction_scale,
)


class _AbsorbedBase(InferenceResults[Any, Any]):
    """What the results at one level and at several have in common."""

    _fit: AbsorbedFit
    _retains_distribution = False

    def get_prediction(self, exog: Any = None, *, scale: str = "latent") -> NoReturn:
        """Not supported: an effect from a unit's few rows has no reliable standard error."""
        raise ValueError(
            "get_prediction does not support absorb=, because the fixed effects have no standard "
            "errors. Use predict, or t_test for a difference within a unit."
        )

    def predict_survival(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not supported: a unit's few rows do not estimate its whole distribution."""
        raise ValueError("predict_survival and plot_survival do not support absorb=. Use predict.")

    plot_survival = predict_survival

    def additive(self, at: Any = None, *, scale: str = "latent") -> NoReturn:
        """Not supported: the constant needs every unit's effect."""
        raise ValueError("additive does not support absorb=. Use average_derivative.")

    def average_derivative(self, *, scale: str = "latent") -> Any:
        """Estimate the average marginal effect of each raw covariate on the latent quantile."""
        if scale == "observed":
            raise ValueError(
                'scale="observed" does not support absorb=: whether a quantile is at the limit '
                "depends on its unit's effect, which has no standard error."
            )
        return super().average_derivative(scale=scale)

    @property
    def _effects(self) -> Array:
        """The (units, levels) effects on the user's outcome."""
        values, is_identified = (item[self._level_indices] for item in self._fit.effects)
        return self._fit.sample.reflect_values(np.where(is_identified, values, np.nan)).T

    def _list_test_fields(self) -> dict[str, list[str]]:
        """Return the number of usable units whose effect is not identified, at each level."""
        fit = self._fit
        usable_count = len(fit.unit_labels) - sum(fit.unit_counts)
        counts = usable_count - fit.effects.is_identified[self._level_indices].sum(axis=1)
        pairs = zip(counts, fit.identification.is_reported[self._level_indices], strict=True)
        return {
            "Units not identified": [f"{n:,}" if is_reported else "" for n, is_reported in pairs]
        }

    def _predict_quantiles(
        self, exog: Any, scale: str = "latent", limit: Any = None, absorb: Any = None
    ) -> tuple[Array, pd.Index | None]:
        transform = read_prediction_scale(self._info, scale, limit)
        fit = self._fit
        sample = self._model.sample
        exog = collect_lazy_frame(exog)
        rows = sample.build_rows(exog)
        codes = self._find_units(exog, absorb, rows.row_index)
        linear = np.transpose([fit.predict(k, rows.exog) for k in self._level_indices])
        linear[codes < 0] = np.nan
        quantiles = rearrange_quantiles(linear + self._effects[codes])
        if scale != "observed":
            return transform.invert(quantiles), rows.labels
        unmasked = linear + fit.sample.reflect_values(
            fit.effects.values[self._level_indices].T[codes]
        )
        return censor_quantiles(
            quantiles, unmasked, sample, exog, limit, rows.row_index
        ), rows.labels

    def _find_units(self, exog: Any, absorb: Any, index: pd.Index) -> Array:
        """Return the code of each row's unit; -1 if it is missing or, with a warning, unseen."""
        if exog is None:
            if absorb is not None:
                raise ValueError("absorb gives the units of new rows, so it needs exog too.")
            assert self._model.sample.absorbed is not None
            return self._model.sample.collapse_rows(self._model.sample.absorbed.codes)
        known = self._fit.unit_labels
        units = pd.Index(read_units(exog, absorb, str(known.name), index), tupleize_cols=False)
        codes = known.get_indexer(units)
        if (is_unseen := (codes < 0) & ~units.isna()).any():
            terms = tuple(map(repr, units[is_unseen].unique().tolist()))
            values = {"variable": str(known.name)}
            diagnostic = Diagnostic(Code.UNSEEN_UNITS, terms=terms, values=values)
            emit_diagnostics([diagnostic], self._fit.levels, self._info.side)
        return codes


class AbsorbedResults(_AbsorbedBase, QuantileResults):
    """A linear quantile at one level, with a fixed effect for each unit."""

    @property
    def fixed_effects(self) -> pd.Series:
        """Each unit's intercept, by its label; NaN for a singleton, and where not identified."""
        return pd.Series(self._effects[:, 0], self._fit.unit_labels)

    def predict(
        self, exog: Any = None, *, scale: str = "latent", limit: Any = None, absorb: Any = None
    ) -> LabeledVector:
        """Predict the quantile, including the effect of each row's unit.

        Parameters
        ----------
        exog, scale, limit
            As for `QuantileResults.predict`.
        absorb : label or array-like, optional
            The new rows' units, if `exog` has no column with the absorbed factor's name.

        Returns
        -------
        Series or ndarray
            NaN if the unit's effect is NaN or, with a warning, if the unit is not in the sample.
        """
        quantiles, labels = self._predict_quantiles(exog, scale, limit, absorb)
        return label_rows(quantiles[:, 0], labels)


class AbsorbedProcessResults(_AbsorbedBase, QuantileProcessResults):
    """Linear quantiles at several levels, with a fixed effect for each unit at each level."""

    @property
    def fixed_effects(self) -> pd.DataFrame:
        """The intercepts, units by levels; NaN for a singleton, and where not identified."""
        return pd.DataFrame(self._effects, self._fit.unit_labels, index_levels(self.q))

    def predict(
        self, exog: Any = None, *, scale: str = "latent", limit: Any = None, absorb: Any = None
    ) -> LabeledMatrix:
        """Predict non-crossing quantiles, rows by levels; see `AbsorbedResults.predict`."""
        quantiles, labels = self._predict_quantiles(exog, scale, limit, absorb)
        return label_rows(quantiles, labels, index_levels(self.q))

    @property
    def _naive_estimator(self) -> Estimator[Any]:
        return self._fit.estimator

    def _get_level(self, level_index: int) -> AbsorbedResults:
        return AbsorbedResults(self._model, self._fit, [level_index], self._inference)

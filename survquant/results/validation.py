"""The evaluation of any fit's predicted quantiles against outcomes."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.arrays import split_by_quantiles
from survquant.core.errors import IdentificationError, emit_warning
from survquant.core.text import format_list
from survquant.core.validation import validate_alpha
from survquant.data.frames import collect_lazy_frame
from survquant.data.held_out import STORED_OPTIONS, censor_at_limits, read_held_out
from survquant.data.sample import Sample
from survquant.reporting.calibration import plot_group_calibration, plot_level_calibration
from survquant.results.labels import index_levels
from survquant.results.observed_scale import read_limits
from survquant.survival.validation import Comparison, HeldOutRows

_CALIBRATION_GROUP_COUNT = 5


class Validation:
    """Results whose predictions can be compared with held-out outcomes."""

    # Subclasses define these as attributes, properties or methods.
    model: Any
    q: Any
    predict: Any

    def evaluate_predictions(self, data: Any = None, **outcome: Any) -> pd.DataFrame:
        """Measure the accuracy of the predicted quantiles, with a correction for censoring.

        Parameters
        ----------
        data : DataFrame, dict or array, optional
            New rows, with the formula's outcome among the columns. By default the rows used, whose
            accuracy is optimistic.
        **outcome
            ``endog``, ``status``, ``limit``, ``weights``, ``freq_weights``, ``cause`` or
            ``censored``, as for the model, if `data` lacks them. A model of arrays needs
            ``endog``.

        Returns
        -------
        DataFrame
            One row for each level. `pinball_loss` is the mean check loss; lower is better.
            `fraction_below` is that of the outcomes at or below their prediction, and should be
            near the level. `concordance` is the fraction of pairs that the predictions order
            correctly. All three truncate the outcome at `horizon`, to which a tenth of the rows are
            followed, and use `nobs` rows.
        """
        records = {
            comparison.level: {
                "pinball_loss": comparison.compute_pinball_loss(),
                "fraction_below": comparison.compute_calibration().fraction,
                "concordance": comparison.compute_concordance(),
                "horizon": comparison.rows.sign * comparison.rows.horizon + 0.0,
                "nobs": len(comparison.predictions),
            }
            for comparison in self._list_comparisons(data, outcome)
        }
        return pd.DataFrame.from_dict(records, "index").reindex(index_levels(np.atleast_1d(self.q)))

    def plot_calibration(
        self, data: Any = None, *, alpha: float = 0.05, ax: Axes | None = None, **outcome: Any
    ) -> Figure:
        """Plot the fraction of the outcomes below their predictions, corrected for censoring.

        Several levels are plotted against the level, and one against five groups of its
        untruncated predictions. The intervals are for independent rows and fixed predictions.

        Parameters
        ----------
        data, **outcome
            As for `evaluate_predictions`.
        alpha : float
            0.05 gives 95% intervals.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib Figure
        """
        validate_alpha(alpha)
        comparisons = self._list_comparisons(data, outcome)
        if len(comparisons) > 1:
            levels = np.array([item.level for item in comparisons])
            calibrations = np.array([item.compute_calibration() for item in comparisons])
            return plot_level_calibration(levels, calibrations, alpha, ax)
        (comparison,) = comparisons
        if not (is_included := comparison.is_untruncated).any():
            raise IdentificationError(
                f"Calibration at q={comparison.level:g} is not identified: every prediction is "
                "beyond the limit or the end of follow-up."
            )
        groups = np.full(len(is_included), -1)
        groups[is_included] = split_by_quantiles(
            comparison.predictions[is_included], _CALIBRATION_GROUP_COUNT
        )
        masks = [groups == group for group in np.unique(groups[is_included])]
        medians = np.array([np.median(comparison.predictions[mask]) for mask in masks])
        calibrations = np.array([comparison.compute_calibration(mask) for mask in masks])
        name = self.model.sample.info.endog_name
        return plot_group_calibration(medians, calibrations, comparison.level, name, alpha, ax)

    def _predict_outcomes(self, data: Any) -> Any:
        """Return the quantiles with which the outcomes of `data` are compared."""
        return self.predict(data)

    def _list_comparisons(self, data: Any, outcome: dict[str, Any]) -> list[Comparison]:
        """Return the comparison at each level that has predictions."""
        data = collect_lazy_frame(data)
        levels = np.atleast_1d(self.q).tolist()
        predictions = np.reshape(np.asarray(self._predict_outcomes(data)), (-1, len(levels)))
        row_count = len(predictions)
        sample = self.model.sample
        if data is not None:
            sample = _read_outcome(sample, data, row_count, **outcome)
            predictions = predictions[np.asarray(sample.index)]
            row_count = sample.nobs + sample.dropped_row_count
        elif outcome:
            raise ValueError(f"{next(iter(outcome))}= describes new rows, so it needs data.")
        else:
            predictions = sample.repeat_rows(predictions)
            row_count = sample.nobs
        comparisons = [
            Comparison(HeldOutRows.from_sample(sample, is_known), values[is_known], level)
            for level, values in zip(levels, predictions.T, strict=True)
            if (is_known := ~np.isnan(values)).any()
        ]
        if not comparisons:
            raise IdentificationError(f"None of the {row_count} rows has a prediction.")
        if excluded_count := row_count - min(len(item.predictions) for item in comparisons):
            emit_warning(
                f"Up to {excluded_count} of the {row_count} rows are not evaluated, because they "
                "have a missing value, no weight, or a quantile that is not identified. Compare "
                "models on the same rows."
            )
        return comparisons


def _read_outcome(
    fitted: Sample, data: Any, row_count: int, endog: Any = None, limit: Any = None, **options: Any
) -> Sample:
    """Return the outcome of `data`. The sample's index has the indices of the complete rows."""
    if unknown_names := options.keys() - set(STORED_OPTIONS):
        raise ValueError(
            f"{format_list(unknown_names)} does not describe an outcome. Use endog, limit, "
            f"{format_list(STORED_OPTIONS)}."
        )
    sample = read_held_out(fitted.info, data, row_count, endog, options)
    if limit is None and not fitted.info.has_limit:
        return sample
    labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(row_count)
    return censor_at_limits(sample, read_limits(fitted, data, limit, labels))

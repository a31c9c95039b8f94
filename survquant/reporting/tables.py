"""The header and the coefficient tables that all summaries share."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.sample import SampleInfo
from survquant.data.transform import IDENTITY, Transform
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig
from survquant.reporting.outcome_fields import build_outcome_fields
from survquant.reporting.summary import Summary

STAR_THRESHOLDS = (0.05, 0.01, 0.001)  # as in R's and Stata's tables
PSEUDO_R_SQUARED_FIELD = "Pseudo R-squared"
# Heuristic: outside this range of magnitudes, scientific notation is easier to read than decimals.
_MIN_DECIMAL_MAGNITUDE = 1e-5
_MAX_DECIMAL_MAGNITUDE = 1e10


def format_stars(pvalue: float, thresholds: Sequence[float] = STAR_THRESHOLDS) -> str:
    """Return one star for each of the `thresholds` that `pvalue` is below."""
    return "*" * sum(int(pvalue < threshold) for threshold in thresholds)


def describe_stars(
    thresholds: Sequence[float] = STAR_THRESHOLDS, alpha: float | None = None
) -> str:
    """Return the note for stars at the descending `thresholds`; for intervals with `alpha`."""
    legend = ", ".join(f"{'*' * count} p < {p:g}" for count, p in enumerate(thresholds, 1))
    note = "Standard errors in parentheses."
    if alpha is not None:
        note = f"{100 * (1 - alpha):g}% confidence intervals in brackets."
    return note + (f" {legend}." if legend else "")


STARS_NOTE = describe_stars()


def list_interval_notes(estimate: Estimate) -> list[str]:
    """Return the note on the kind of intervals, unless they are t intervals."""
    exception = ", or t intervals if adjusted" if estimate.multiplicity.max() > 1 else ""
    return [] if estimate.draws is None else [f"Intervals are bootstrap percentiles{exception}."]


def format_power(transform: Transform, exponent: str = "coef") -> str:
    """Return the heading of exponentiated estimates, such as "exp(coef)" or "10^(coef)"."""
    if transform.is_identity:
        return exponent
    return f"exp({exponent})" if transform.base == math.e else f"{transform.base:g}^({exponent})"


def list_ratio_notes(transform: Transform, *, has_inference: bool = True) -> list[str]:
    """Return the note that says what exponentiated estimates mean, if they are exponentiated."""
    if transform.is_identity:
        return []
    meaning = (
        f"which is a ratio of quantiles only if {transform.ratio_name} is a natural log"
        if transform.is_assumed
        else f"so an effect is a ratio of quantiles of {transform.ratio_name} (for a duration, a "
        "time ratio)"
    )
    inference = " Standard errors are from the delta method, and p-values are for coef = 0."
    return [f"Estimates are {format_power(transform)}, {meaning}.{inference * has_inference}"]


def format_level(level: float | str) -> str:
    """Format a level. That of a difference between levels is already text."""
    return level if isinstance(level, str) else f"{level:g}"


def format_decimals(value: float, digits: int) -> str:
    """Format with `digits` decimals, or with two significant digits if those would all be zero."""
    magnitude = abs(value)
    if magnitude >= _MAX_DECIMAL_MAGNITUDE:
        return f"{value:.{digits}e}"
    if magnitude == 0 or round(magnitude, digits):
        return f"{value:z.{digits}f}"
    if magnitude < _MIN_DECIMAL_MAGNITUDE:
        return f"{value:.1e}"
    return f"{value:.{1 - math.floor(math.log10(magnitude))}f}"


def format_number(value: float) -> str:
    """Format in at most ten characters, without rounding a small number to zero."""
    magnitude = abs(value)
    if not math.isfinite(value):
        return str(value)
    if magnitude == 0 or 1e-3 <= magnitude < 1e7:
        return f"{value:.{4 if magnitude < 100 else 2 if magnitude < 1e4 else 0}f}"
    return f"{value:.2e}"


def format_pvalue(pvalue: float) -> str:
    """Format to three decimals, and NaN as empty text."""
    if math.isnan(pvalue):
        return ""
    return "<0.001" if pvalue < 0.001 else f"{pvalue:.3f}"


def build_summary(
    title: str,
    info: SampleInfo,
    *,
    left: Mapping[str, str],
    right: Mapping[str, str] = frozendict(),
    tables: Sequence[pd.DataFrame],
    notes: Sequence[str],
) -> Summary:
    """Return a summary whose header has the fields `left` and `right` after the sample's own."""
    fields = build_outcome_fields(info)
    if info.effective_row_count is not None:
        fields["Weighted, effective rows"] = f"{info.effective_row_count:,.0f}"
    if info.cluster_count is not None:
        fields["Clusters"] = " and ".join(
            f"{n:,}" for n in info.two_way_counts or [info.cluster_count]
        )
    left = {"Dep. Variable": info.endog_name, **left}
    return Summary(title, left, {**fields, **right}, tables, notes)


def build_inference_fields(info: SampleInfo, config: BootstrapConfig | None) -> dict[str, str]:
    """Return the header fields that describe the standard errors."""
    suffix = "" if info.cluster_count is None else ", clustered"
    if info.two_way_counts:
        suffix = ", two-way"
    if config is None:
        return {"Std. errors": f"Bahadur{suffix}"}
    return {"Std. errors": f"bootstrap, {config.multiplier}{suffix}", "Draws": f"{config.n_boot:,}"}


def merge_level_fields(levels: Array, fields: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return the levels, and each field once if all levels agree and otherwise for each level."""
    merged = {"Quantile": ", ".join(f"{q:g}" for q in levels)}
    for label in fields[0]:
        texts = [level_fields[label] for level_fields in fields]
        merged[label] = texts[0] if len(set(texts)) == 1 else "; ".join(texts)
    return merged


def build_coefficient_table(
    names: Sequence[str], estimate: Estimate, alpha: float, transform: Transform = IDENTITY
) -> pd.DataFrame:
    """Return the table of one level, in statsmodels' layout, with `transform` inverted."""
    value, se = transform.invert_estimates(estimate.value, estimate.se)
    lower, upper = transform.invert(estimate.compute_interval(alpha)).T
    statistic = "z" if np.isinf(estimate.df).all() else "t"
    columns = {
        format_power(transform): map(format_number, value),
        "std err": map(format_number, se),
        statistic: (f"{t:.3g}" if abs(t) > 1e3 else f"{t:.3f}" for t in estimate.tvalues),
        f"P>|{statistic}|": (f"{pvalue:.3f}" for pvalue in estimate.pvalues),
        f"[{alpha / 2:g}": map(format_number, lower),
        f"{1 - alpha / 2:g}]": map(format_number, upper),
    }
    return pd.DataFrame({header: list(cells) for header, cells in columns.items()}, list(names))


def build_levels_table(
    names: Sequence[str],
    levels: Array,
    estimates: Sequence[Estimate],
    footer: Mapping[str, Sequence[str]] = frozendict(),
    transform: Transform = IDENTITY,
) -> pd.DataFrame:
    """Return one column for each level, with stars and a standard error below each estimate."""
    columns = {}
    for k, (level, estimate) in enumerate(zip(levels, estimates, strict=True)):
        cells = []
        values, errors = transform.invert_estimates(estimate.value, estimate.se)
        for value, se, pvalue in zip(values, errors, estimate.pvalues, strict=True):
            cells.append(f"{format_number(value)}{format_stars(pvalue):3}")
            cells.append("" if np.isnan(value) else f"({format_number(se)})  ")
        columns[f"q={level:g}   "] = cells + [f"{row[k]}   " for row in footer.values()]
    labels = [label for name in names for label in (name, "")]
    return pd.DataFrame(columns, index=labels + list(footer))

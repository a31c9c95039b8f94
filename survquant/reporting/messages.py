"""The text of diagnostics. The same sentences serve warnings, errors and summaries."""

from collections.abc import Iterable, Sequence

lazy from statsmodels.tools.sm_exceptions import ConvergenceWarning

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.errors import IdentificationError, emit_warning
from survquant.core.text import format_list
from survquant.core.typing import Array

_POINT_MASS = (
    "the quantile lies at a point mass of {row_count:,} rows with the outcome {outcome:.6g}, where "
    "smoothing creates spurious effects."
)
# Fields are {levels}, {terms}, the words in `_SIDE_WORDS`, and the diagnostic's values.
_TEMPLATES = frozendict({
    Code.LEVEL_NOT_IDENTIFIED: "The quantile at {levels} is not identified: too few uncensored "
    "observations lie {above} it.",
    Code.TERMS_NOT_IDENTIFIED: "Not identified, for lack of uncensored observations {above} the "
    "fitted quantile: {terms}.",
    Code.REFERENCE_NOT_IDENTIFIED: "The cause is {category}, the reference category of {variable}. "
    "Predictions and contrasts for the other categories are identified; to report them as "
    "coefficients, choose another reference with C({variable}, Treatment(...)).",
    Code.FEW_EVENTS: "Based on fewer than {threshold} effective events {above} the fitted "
    "quantile: {terms}.",
    Code.EXTRAPOLATION: "At {levels}, {fraction:.0%} of the fitted quantiles lie beyond the last "
    "uncensored outcome, where they are linear extrapolations.",
    Code.NOT_CONVERGED: "The solver did not converge at {levels}. Increase maxiter, or the "
    "bandwidth if you set it.",
    Code.IDENTIFIED_LEVELS: "Identified levels: {ranges}.",
    Code.LEVELS_WITHOUT_POINT_MASS: "Levels without a point mass: {ranges}.",
    Code.UNSMOOTHED_ALTERNATIVE: 'method="peng-huang" does not smooth.',
    Code.OUTCOME_JITTERED: "The outcome is rounded, and censored at its next value. Quantiles are "
    "those of the outcome spread evenly over each rounding step.",
    Code.BELOW_FIRST_NODE: "The quantile at {levels} is not identified: too few rows have entered "
    "by then to estimate a level below {first_level:g}. A later landmark= makes lower levels "
    "available.",
    Code.HIGH_FIRST_NODE: "Few rows enter early, so the failures below the level {first_level:g} "
    "are extrapolated, which can bias every level. A later landmark= avoids that.",
    Code.INCIDENCE_NOT_REACHED: "The quantile at {levels} is not identified: too few events of the "
    "cause of interest lie above it. Its cumulative incidence may never reach that level.",
    Code.INCIDENCE_NOT_REACHED_FOR_TERMS: "The quantile at {levels} is not identified: the "
    "cumulative incidence must reach that level at all covariate values, but too few events of the "
    "cause of interest lie above the fit for {terms}.",
    Code.NONLINEARITY_UNCORRECTED: "At {levels}, the estimate may be biased: it needs linearity at "
    "the {lower} levels, which is rejected at {size:g}, most strongly for {terms}. No other method "
    "applies to these data, so consider a transform, a spline or an interaction.",
    Code.LINEARITY_NOT_TESTED: "At {levels}, the smoothed process is used without a test of "
    "linearity, which needs more rows at the {lower} levels or a continuous covariate.",
    Code.LINEARITY_NOT_REJECTED: "At {levels}, the smoothed process is used: linearity at the "
    "{lower} levels is not rejected at {size:g}.",
    Code.NONLINEARITY_NEGLIGIBLE: "At {levels}, the smoothed process is used: the {lower} levels "
    "are not linear, but too few censored rows lie {below} the fit for that to bias it.",
    Code.LINEARITY_REJECTED: "At {levels}, the single-level method is used: the smoothed process "
    "needs linearity at the {lower} levels, which is rejected at {size:g}, most strongly for "
    "{terms}.",
    Code.IDENTIFIED_BY_LINEARITY: 'At {levels}, method="smooth" reports more, but only by assuming '
    "linearity at the {lower} levels, which the data reject.",
    Code.EQUATIONS_NOT_SOLVED: "The quantile at {levels} is not reported: its estimating equations "
    "did not converge. Use fewer terms, or increase maxiter if you set it.",
    Code.TOO_FEW_TAIL_ROWS: "The quantile at {levels} is not identified: too few rows are known "
    "to lie beyond it, so it would be an extrapolation of the tail. Use a more central level.",
    Code.EQUAL_CELLS: "The outcome is recorded in whole steps of {width:.6g}. Each is treated as "
    "an interval, within which the quantiles of the unrounded outcome are interpolated.",
    Code.COMMON_CUT_POINTS: "The intervals share {count:,} cut points, between which the quantiles "
    "are interpolated. Standard errors omit the error of that interpolation.",
    Code.NODES_NOT_TESTED: "The self-consistent method assumes linear quantiles at all levels. "
    "Testing that needs more rows or a continuous covariate.",
    Code.NODES_NOT_REJECTED: "The self-consistent method assumes linear quantiles at all levels, "
    "which is not rejected at {size:g}.",
    Code.NODES_REJECTED: "The self-consistent method assumes linear quantiles at all levels, which "
    "is rejected at {size:g}, most strongly for {terms}. The estimates can be biased: add a "
    "transform, a spline or an interaction, and see plot_fit().",
    Code.NODES_NEGLIGIBLE: "At {levels}, the self-consistent method is used: some levels are not "
    "linear, but too few rows are fitted beyond a limit for that to bias it.",
    Code.SWITCHED_TO_POWELL: "At {levels}, Powell's method is used: the self-consistent method "
    "needs linearity at all levels, which is rejected at {size:g}, most strongly for {terms}.",
    Code.IDENTIFIED_BY_NODES: 'At {levels}, method="self-consistent" reports more, but only by '
    "assuming linearity at all levels, which the data reject.",
    Code.LEVEL_BEYOND_SAMPLE: "No inference at {levels}: fewer than one of the {row_count:,} rows "
    "is expected beyond the quantile.",
    Code.POINT_MASS: "No inference at {levels} for {terms}: the quantile lies at a point mass of "
    "{row_count:,} rows with the outcome {outcome:.6g}, where the estimate is not smoothed and "
    "changes in jumps that no standard error describes.",
    Code.SMOOTHED_POINT_MASS: "No inference at {levels} for {terms}: " + _POINT_MASS,
    Code.EXACT_POINT_MASS: "No inference at {levels}: the quantile lies at a point mass, where the "
    "estimate is exact but changes in jumps that no standard error describes.",
    Code.DEGENERATE_RESIDUALS: "No inference at {levels}: the fit is exact, or the spread of its "
    "residuals is negligible relative to the bandwidth.",
    Code.SINGLE_UNIT: "No standard error where a single {unit} determines the estimate: {terms}.",
    Code.FAILED_DRAWS: "{failed_count:,} of {draw_count:,} draws failed for some coefficient, and "
    "are excluded from its inference.",
    Code.TOO_MANY_FAILED_DRAWS: "No inference where over {fraction:.0%} of the draws failed: "
    "{terms}.",
    Code.UNITS_TOO_SHORT: "The quantile at {levels} is not identified: with fixed effects it needs "
    "{row_count:,} rows in a unit, and most rows are in shorter units.",
    Code.UNITS_AT_POINT_MASS: "No inference at {levels}: in many units " + _POINT_MASS,
    Code.JACKKNIFE_APPLIED: "Standard errors include an allowance for the bias of short units that "
    "remains after the jackknife.",
    Code.JACKKNIFE_OMITTED: "The bias of short units is not corrected, so intervals are valid only "
    "if the units are long or the slopes are the same at all levels.",
    Code.JACKKNIFE_IMPOSSIBLE: "No inference at {levels}: too few units have the {row_count:,} "
    'rows that the correction of their bias needs. method="smooth" gives intervals that assume the '
    "same slopes at all levels.",
    Code.UNSEEN_UNITS: "The prediction is NaN where {variable} has a value that is not in the "
    "sample, and so has no fixed effect: {terms}.",
    Code.PENALIZED_POINT_MASS: "At {levels}, " + _POINT_MASS,
    Code.CONSTANT_COLUMNS: "Constant, so fixed at zero: {terms}.",
    Code.DUPLICATE_COLUMNS: "Duplicates of another column, so fixed at zero: {terms}.",
    Code.SELECTION_IGNORED: "The terms were selected from {column_count:,} columns on these same "
    "data. Standard errors, intervals and p-values ignore the selection, and overstate the "
    "evidence.",
    Code.SELECTION_ADJUSTED: "Adjusted for the selection of {count:,} of {column_count:,} "
    "penalized columns (false coverage rate): p-values are multiplied by {multiplicity:.4g}, and "
    "the alpha of intervals is divided by it. Estimates and standard errors are not adjusted.",
    Code.DOUBLE_SELECTION: "Not penalized, and valid by double selection without an adjustment: "
    "{terms}.",
    Code.CONTROLS_ADDED: "Added because they predict an unpenalized column: {terms}.",
    Code.COLLINEAR_SELECTION: "Selected, but collinear with the others and omitted: {terms}.",
    Code.CONTROL_FUNCTION: "Controls for endogeneity: {terms}. Standard errors include their "
    "estimation, and intervals are wider the smaller the first-stage F is.",
    Code.WEAK_INSTRUMENTS: "The instruments for {terms} are weak: the first-stage F is "
    "{f_statistic:.1f}, below {threshold}. Estimates may be biased and standard errors too small; "
    "rely on the intervals and p-values, which allow for that.",
    Code.BEYOND_FOLLOW_UP: "Not identified, because the marginal quantile lies beyond "
    "{outcome:.6g}, where censoring ends the observed outcomes: {terms}.",
    Code.UNIDENTIFIED_MASS: "Not identified, because too many rows have covariates at which the "
    "data do not determine the distribution near the marginal quantile: {terms}.",
    Code.MARGINAL_TOO_EXTREME: "Not identified, because fewer than {threshold} of the "
    "{row_count:,} rows are expected beyond the marginal quantile: {terms}.",
    Code.MARGINAL_WITHOUT_INFERENCE: "No standard error at a limit or a point mass, or where a "
    "single row or cluster determines the estimate: {terms}.",
    Code.DISTRIBUTION_NOT_CONVERGED: "The solver did not converge at some levels of the "
    "conditional distribution.",
    Code.MISCALIBRATED: "The model does not fit the distribution of the outcome near the marginal "
    "quantile, which is probably biased: {terms}. Transform the outcome, or add splines or "
    "interactions.",
    Code.MARGINAL_NONLINEARITY: "The estimates may be biased: they need linear quantiles at every "
    "level, which is rejected at {size:g}, most strongly for {terms}. Transform the outcome, or "
    "add splines or interactions.",
    Code.NO_OVERLAP: "Lack of overlap: {fraction:.0%} of the rows with {terms} have covariates "
    "that hardly occur in the other group. Their counterfactual is a linear extrapolation; "
    "consider a subset in which both groups occur.",
    Code.INCOMPLETE_ROWS_OMITTED: "The average omits {count:,} of the {total_count:,} rows of "
    "data, which have a missing value.",
    Code.SURVIVOR_COVARIATES: "With delayed entry, the average is over the covariates of the rows "
    "that survived to enter. Those of the original cohort may differ.",
    Code.SURVIVAL_NOT_IDENTIFIED: "Survival is NaN in {count:,} of {total_count:,} rows, at the "
    "times {terms}. Those are beyond follow-up, or too far beyond a row's highest identified "
    "quantile to extrapolate. A mean that skips those rows is biased.",
    Code.TIMES_OUT_OF_RANGE: "Every probability is zero or NaN. If the outcome is logged, log the "
    'times too, or pass scale="original".',
    Code.MISSING_PREDICTIONS: "The estimate is NaN at {count:,} of {total_count:,} {unit}s.",
    Code.POINTS_NOT_IDENTIFIED: "At {count:,}, the quantile at {levels} is not identified because "
    "of censoring: use a {lower} level.",
    Code.POINTS_TOO_SPARSE: "At {count:,}, the window has too few rows: stay within the range of "
    "the covariates, or increase span.",
    Code.LOCALLY_IDENTIFIED_LEVELS: "Levels {up} to {level_at_95_percent:g} are identified at 95% "
    "of the rows, and {up} to {level_at_half:g} at half of them.",
    Code.CURVE_RISK_SET_EMPTY: "At {count:,} of {total_count:,} rows, the curve is not identified: "
    "its risk set becomes empty before later rows enter. Pass a landmark= after {time:.6g}, to "
    "condition on survival to a time at which enough rows are at risk.",
    Code.CURVE_RISK_SET_SMALL: "At {count:,} of {total_count:,} rows, the whole curve depends on "
    "an early event with fewer than {threshold} rows at risk. A landmark= after {time:.6g} avoids "
    "it.",
    Code.CURVE_STARTS_LATE: "At {count:,} of {total_count:,} rows, the curve is conditional on "
    "survival to its own earliest entry, which is after many events in other rows. To compare "
    "curves, pass a landmark= of at least {time:.6g}.",
    Code.CURVE_BELOW_LEVEL: "At {count:,} of {total_count:,} rows, a quantile is not identified "
    "because the cumulative incidence never reaches its level. The lowest of those curves ends "
    "at {incidence:.3g}.",
    Code.CURVE_NOT_IDENTIFIED: "The estimate is NaN at {count:,} of {total_count:,} rows: "
    "follow-up in their windows ends too early, or they are outside the range of the data.",
    Code.EFFECT_NOT_IDENTIFIED: "The data do not identify {terms}; the effects that depend on it "
    "are NaN.",
    Code.EFFECT_EXTRAPOLATED: "Up to {fraction:.0%} of the mean quantile on the original scale is "
    "from rows whose fitted quantile is beyond the follow-up, and so depends on linearity there.",
    Code.EFFECT_TOO_EXTRAPOLATED: "Effects on the original scale are NaN where over "
    "{fraction:.0%} of the mean quantile is from rows whose fitted quantile is beyond the "
    'follow-up. Use a {lower} level, or scale="latent" and exponentiate=True for ratios.',
    Code.EFFECT_WITHOUT_INFERENCE: "Some standard errors are NaN; the fit's summary says why.",
    Code.STEPS_OMITTED: "The derivative omits the discontinuities in {terms}.",
    Code.REGION: "The average is over the {row_count:,} rows with {terms}.",
    Code.NO_ROW_IDENTIFIED: "Because of censoring, the quantile is not identified at any row.",
    Code.ROWS_EXCLUDED: "The average excludes {fraction:.1%} of the rows, at which the quantile is "
    "too close to the censoring limit, or beyond it, to be identified. The fit's identified_rows "
    "marks the others; a {lower} level includes more.",
    Code.ROWS_NOT_IDENTIFIED: "{fraction:.1%} of the average comes from rows at which the quantile "
    "is not identified.",
    Code.ROWS_BIAS_EFFECT: "Such rows bias an effect, usually toward zero. The region option of "
    "average_derivative can exclude them.",
    Code.CONTRAST_NOT_IDENTIFIED: "{terms}: NaN, because too few rows have an identified quantile "
    "both in that category and in the reference category.",
    Code.SPARSE_ROWS_OMITTED: "Rows at which the data do not determine the effect are excluded "
    "from the average for {terms}.",
    Code.PARTIAL_COMPONENT: "The component of {terms} is NaN where it is not identified or the "
    "data are sparse, and is centered over the other rows.",
    Code.WEAK_DIRECTION: "No average derivative differs significantly from zero, so the direction "
    "is not determined.",
    Code.IMPUTATION_NOT_IDENTIFIED: "Not identified in some imputations, so the pooled estimate is "
    "NaN: {terms}.",
    Code.IMPUTATION_WITHOUT_INFERENCE: "No pooled standard error, because some imputations have "
    "none: {terms}.",
})  # fmt: skip
# These replace the templates that mention events, for intervals and two limits.
_INTERVAL_TEMPLATES = frozendict({
    Code.LEVEL_NOT_IDENTIFIED: "The quantile at {levels} is not identified: too few observations "
    "bound it from above, or too few from below.",
    Code.TERMS_NOT_IDENTIFIED: "Not identified, for lack of observations that bound the fitted "
    "quantile from above, or from below: {terms}.",
    Code.FEW_EVENTS: "Based on fewer than {threshold} effective observations on one side of the "
    "fitted quantile: {terms}.",
    Code.EXTRAPOLATION: "At {levels}, {fraction:.0%} of the fitted quantiles lie beyond the range "
    "of the finite bounds, where they are linear extrapolations.",
})  # fmt: skip
# Formats for a term followed by its tuple in ``values["details"]``.
_TERM_TEMPLATES = frozendict({
    Code.DUPLICATE_COLUMNS: "{} (of {})",
    Code.SPARSE_ROWS_OMITTED: "{} ({:.1%})",
    Code.IMPUTATION_NOT_IDENTIFIED: "{} (in {} of {})",
    Code.REGION: "{} from {:g} to {:g}",
})  # fmt: skip
_SIDE_WORDS = frozendict(
    right={"above": "above", "below": "below", "lower": "lower", "up": "up"},
    interval={"above": "above", "below": "below", "lower": "lower", "up": "up"},
    left={"above": "below", "below": "above", "lower": "higher", "up": "down"},
)


def render_diagnostics(diagnostics: Iterable[Diagnostic], levels: Array, side: str) -> list[str]:
    """Return one sentence for each group of diagnostics with the same code and values.

    `levels` are all those of the result, and `side` is the side of its censoring.
    """
    groups: dict[tuple[object, ...], list[Diagnostic]] = {}
    for diagnostic in diagnostics:
        groups.setdefault((diagnostic.code, *diagnostic.values.items()), []).append(diagnostic)
    return [_render_group(group, len(levels), side) for group in groups.values()]


def emit_diagnostics(
    diagnostics: Iterable[Diagnostic], levels: Array, side: str, *, is_error: bool = False
) -> None:
    """Issue at most one warning of each category; or, if `is_error`, an IdentificationError."""
    warnings = [diagnostic for diagnostic in diagnostics if diagnostic.is_warning]
    convergence = [diagnostic for diagnostic in warnings if diagnostic.code is Code.NOT_CONVERGED]
    others = (diagnostic for diagnostic in warnings if diagnostic.code is not Code.NOT_CONVERGED)
    if message := " ".join(render_diagnostics(others, levels, side)):
        if is_error:
            raise IdentificationError(message)
        emit_warning(message)
    for message in render_diagnostics(convergence, levels, side):
        emit_warning(message, ConvergenceWarning)


def _render_group(group: Sequence[Diagnostic], level_count: int, side: str) -> str:
    code = group[0].code
    values = dict(group[0].values)
    levels = tuple(dict.fromkeys(item.level for item in group if item.level is not None))
    levels_by_term: dict[str, list[float | None]] = {}
    for diagnostic in group:
        for term in _format_terms(diagnostic):
            levels_by_term.setdefault(term, []).append(diagnostic.level)
    terms_by_levels: dict[str, list[str]] = {}
    for term, term_levels in levels_by_term.items():
        terms_by_levels.setdefault(_format_levels(term_levels), []).append(term)
    terms_differ = len(terms_by_levels) > 1
    values["levels"] = _format_levels(levels)
    values["terms"] = format_list(
        format_list(terms, 10) + (f" (at {where})" if terms_differ else "")
        for where, terms in terms_by_levels.items()
    )
    if "ranges" in values:
        ranges = (" to ".join(f"{q:g}" for q in dict.fromkeys(ends)) for ends in values["ranges"])
        values["ranges"] = "about " + " and ".join(ranges) if values["ranges"] else "none"
    template = (side == "interval" and _INTERVAL_TEMPLATES.get(code)) or _TEMPLATES[code]
    text = template.format_map(_SIDE_WORDS[side] | values)
    names_levels = terms_differ or "{levels}" in template
    return (
        text
        if names_levels or len(levels) in (0, level_count)
        else f"At {values['levels']}: {text}"
    )


def _format_terms(diagnostic: Diagnostic) -> Sequence[str]:
    if "details" not in diagnostic.values:
        return diagnostic.terms
    pairs = zip(diagnostic.terms, diagnostic.values["details"], strict=True)
    return [_TERM_TEMPLATES[diagnostic.code].format(term, *details) for term, details in pairs]


def _format_levels(levels: Iterable[float | None]) -> str:
    return f"q={format_list(levels)}"

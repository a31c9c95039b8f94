"""Diagnostics as data. `reporting/messages.py` has the text of each code."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any


class Code(StrEnum):
    """The condition that a diagnostic reports. The lower-case names are part of the file format."""

    # Identification and convergence of a linear fit.
    LEVEL_NOT_IDENTIFIED = auto()
    TERMS_NOT_IDENTIFIED = auto()
    REFERENCE_NOT_IDENTIFIED = auto()
    FEW_EVENTS = auto()
    EXTRAPOLATION = auto()
    NOT_CONVERGED = auto()
    IDENTIFIED_LEVELS = auto()
    LEVELS_WITHOUT_POINT_MASS = auto()
    UNSMOOTHED_ALTERNATIVE = auto()
    OUTCOME_JITTERED = auto()
    # Delayed entry and competing risks.
    BELOW_FIRST_NODE = auto()
    HIGH_FIRST_NODE = auto()
    INCIDENCE_NOT_REACHED = auto()
    INCIDENCE_NOT_REACHED_FOR_TERMS = auto()
    NONLINEARITY_UNCORRECTED = auto()
    # Reasons for the default's choice of method.
    LINEARITY_NOT_TESTED = auto()
    LINEARITY_NOT_REJECTED = auto()
    NONLINEARITY_NEGLIGIBLE = auto()
    LINEARITY_REJECTED = auto()
    IDENTIFIED_BY_LINEARITY = auto()
    # Intervals and two limits.
    EQUATIONS_NOT_SOLVED = auto()
    TOO_FEW_TAIL_ROWS = auto()
    EQUAL_CELLS = auto()
    COMMON_CUT_POINTS = auto()
    NODES_NOT_TESTED = auto()
    NODES_NOT_REJECTED = auto()
    NODES_REJECTED = auto()
    NODES_NEGLIGIBLE = auto()
    SWITCHED_TO_POWELL = auto()
    IDENTIFIED_BY_NODES = auto()
    # Reasons for a missing standard error.
    LEVEL_BEYOND_SAMPLE = auto()
    POINT_MASS = auto()
    SMOOTHED_POINT_MASS = auto()
    EXACT_POINT_MASS = auto()  # in version 1 files, which do not record the value
    DEGENERATE_RESIDUALS = auto()
    SINGLE_UNIT = auto()
    FAILED_DRAWS = auto()
    TOO_MANY_FAILED_DRAWS = auto()
    # Absorbed fixed effects.
    UNITS_TOO_SHORT = auto()
    UNITS_AT_POINT_MASS = auto()
    JACKKNIFE_APPLIED = auto()
    JACKKNIFE_OMITTED = auto()
    JACKKNIFE_IMPOSSIBLE = auto()
    UNSEEN_UNITS = auto()
    # Penalized fits and their refits.
    PENALIZED_POINT_MASS = auto()
    CONSTANT_COLUMNS = auto()
    DUPLICATE_COLUMNS = auto()
    SELECTION_IGNORED = auto()
    SELECTION_ADJUSTED = auto()
    DOUBLE_SELECTION = auto()
    CONTROLS_ADDED = auto()
    COLLINEAR_SELECTION = auto()
    # Instruments.
    CONTROL_FUNCTION = auto()
    WEAK_INSTRUMENTS = auto()
    # Marginal quantiles and survival probabilities.
    BEYOND_FOLLOW_UP = auto()
    UNIDENTIFIED_MASS = auto()
    MARGINAL_TOO_EXTREME = auto()
    MARGINAL_WITHOUT_INFERENCE = auto()
    DISTRIBUTION_NOT_CONVERGED = auto()
    MISCALIBRATED = auto()
    MARGINAL_NONLINEARITY = auto()
    NO_OVERLAP = auto()
    INCOMPLETE_ROWS_OMITTED = auto()
    SURVIVOR_COVARIATES = auto()
    SURVIVAL_NOT_IDENTIFIED = auto()
    TIMES_OUT_OF_RANGE = auto()
    # Local fits.
    MISSING_PREDICTIONS = auto()
    POINTS_NOT_IDENTIFIED = auto()
    POINTS_TOO_SPARSE = auto()
    LOCALLY_IDENTIFIED_LEVELS = auto()
    # Kaplan-Meier curves.
    CURVE_RISK_SET_EMPTY = auto()
    CURVE_RISK_SET_SMALL = auto()
    CURVE_STARTS_LATE = auto()
    CURVE_BELOW_LEVEL = auto()
    CURVE_NOT_IDENTIFIED = auto()
    # Effects.
    EFFECT_NOT_IDENTIFIED = auto()
    EFFECT_EXTRAPOLATED = auto()
    EFFECT_TOO_EXTRAPOLATED = auto()
    EFFECT_WITHOUT_INFERENCE = auto()
    STEPS_OMITTED = auto()
    REGION = auto()
    NO_ROW_IDENTIFIED = auto()
    ROWS_EXCLUDED = auto()
    ROWS_NOT_IDENTIFIED = auto()  # this and the next are for fits from version 1 files
    ROWS_BIAS_EFFECT = auto()
    CONTRAST_NOT_IDENTIFIED = auto()
    SPARSE_ROWS_OMITTED = auto()
    PARTIAL_COMPONENT = auto()
    WEAK_DIRECTION = auto()
    # Pooled results.
    IMPUTATION_NOT_IDENTIFIED = auto()
    IMPUTATION_WITHOUT_INFERENCE = auto()


POINT_MASS_CODES = frozenset({Code.POINT_MASS, Code.SMOOTHED_POINT_MASS})
EXTRAPOLATION_FIELD = "Fitted beyond last event"  # the label of a summary field


@dataclass(frozen=True)
class Diagnostic:
    """A condition that users are told about."""

    code: Code
    level: float | None = None  # None if it applies to the whole result
    terms: tuple[str, ...] = ()
    values: Mapping[str, Any] = frozendict()  # plain numbers and strings for the message
    is_warning: bool = True  # False for a note that appears in the summary only
